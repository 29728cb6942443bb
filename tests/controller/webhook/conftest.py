import subprocess

import pytest

from harness.control_plane import ControlPlane
from harness.machine import ROOT, program
from harness.webhook import Webhook
from tests.controller.webhook.api import NAMESPACE, Api


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A control plane with default feature gates, and the chart in a namespace of our choice."""
    helm = program("helm")
    with ControlPlane(tmp_path_factory.mktemp("webhook")) as plane:
        plane.install_kueue()
        plane.namespace("kueue-system")
        command = [helm, "install", "apportion", ROOT / "deploy", "--create-namespace"]
        command += [f"--kubeconfig={plane.kubeconfig}", f"--namespace={NAMESPACE}"]
        command += ["--set=image=example.com/apportion:7", "--set=stages={admit,pack}"]
        subprocess.run(command, check=True, env={"HOME": str(plane.folder)}, timeout=180)
        webhook = Webhook(plane, NAMESPACE)
        webhook.start()
        yield plane, webhook
        assert "Traceback" not in webhook.log()


@pytest.fixture
def webhook(installed):
    return installed[1]


@pytest.fixture
def api(installed):
    return Api(installed[0])
