"""`apportion webhook` on a `ControlPlane`, set up as deploy/webhook.yaml says.

    webhook = Webhook(plane)  # after Kueue's CRDs, deploy/namespace.yaml and deploy/rbac.yaml
    webhook.install()
    webhook.start()

With no kubelet, a process on loopback stands in for each Pod, and the Service is an ExternalName.
It stops with the control plane, and its log is in that one's folder.
"""

import subprocess
import sys

import yaml

from harness.control_plane import RequestFailed, wait_until
from harness.machine import ROOT, free_port

CONFIGURATIONS = [
    f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/webhook.apportion.dev"
    for kind in ("mutating", "validating")
]
_NAME = "apportion-webhook"


class Webhook:
    def __init__(self, plane, namespace="apportion-system"):
        self._plane = plane
        self._namespace = namespace
        self.port = free_port()

    def install(self):
        objects = yaml.safe_load_all((ROOT / "deploy/webhook.yaml").read_text())
        self._plane.create(*(each for each in objects if each["kind"] != "Deployment"))

    def uninstall(self):
        self._plane.kubectl("delete", "--ignore-not-found", "-f", ROOT / "deploy/webhook.yaml")
        for name in [each for each in self._plane.processes if each.startswith("webhook-")]:
            self._plane.stop(name)

    def start(self, *options, host="127.0.0.1"):
        """Return once the API server gets its answers from a new replica at this address."""
        self.launch(*options, host=host)
        self.route_to(host)

    def launch(self, *options, host="127.0.0.1"):
        plane = self._plane
        kubeconfig = plane.kubeconfig_for(self._namespace, _NAME)
        kubeconfig = kubeconfig.rename(plane.folder / f"webhook-{host}.kubeconfig")
        command = [sys.executable, "-m", "apportion", "webhook", f"--kubeconfig={kubeconfig}"]
        command += [f"--listen={host}:{self.port}", f"--namespace={self._namespace}", *options]
        with (plane.folder / f"webhook-{host}.log").open("wb") as log:
            plane.processes[f"webhook-{host}"] = subprocess.Popen(command, stderr=log)

    def route_to(self, host):
        """Point the Service at a replica, and wait until that answers."""
        spec = {"type": "ExternalName", "externalName": host, "selector": None}
        service = f"/api/v1/namespaces/{self._namespace}/services/{_NAME}"
        self._plane.request("PATCH", service, {"spec": spec})

        def answers():
            if self._plane.processes[f"webhook-{host}"].poll() is not None:
                raise RuntimeError(f"the webhook exited:\n{self.log(host)[-2000:]}")
            return "serving the webhook" in self.log(host) and self._is_in_force()

        wait_until(answers, "the webhook", seconds=120)

    def stop(self, host="127.0.0.1"):
        """Kill a replica. The webhook stays registered."""
        self._plane.stop(f"webhook-{host}")

    def log(self, host="127.0.0.1"):
        return (self._plane.folder / f"webhook-{host}.log").read_text()

    def _is_in_force(self):
        """Whether it refuses a flavor with a bad label, which no CRD does."""
        flavor = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor"}
        flavor |= {"metadata": {"name": "probe"}, "spec": {"nodeLabels": {"a b": "c"}}}
        try:
            path = "/apis/kueue.x-k8s.io/v1beta2/resourceflavors?dryRun=All"
            self._plane.request("POST", path, flavor)
        except RequestFailed as error:
            return "denied the request" in str(error)
        return False
