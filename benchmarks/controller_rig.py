"""What the controller's benchmarks share: a real control plane, and the controller on it."""

import asyncio
import shutil
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from unittest import SkipTest

from apportion._kube.client import connect
from apportion._kube.kubeconfig import find_connection
from harness.control_plane import ControlPlane, wait_until
from harness.kueue import Kueue, kueue_binary
from harness.machine import ROOT

CONTROLLER, KUEUE_PROCESS = "controller", "kueue"


@asynccontextmanager
async def control_plane():
    """A fresh control plane with the shipped RBAC, and its administrator's client."""
    for name in ("etcd", "kube-apiserver", "kube-scheduler", "kubectl"):
        if not shutil.which(name):
            sys.exit(f"{name} is not on PATH")
    with (
        tempfile.TemporaryDirectory() as folder,
        ControlPlane(folder, service_accounts=True) as plane,
    ):
        for name in ("namespace", "rbac"):
            plane.kubectl("create", "-f", ROOT / f"deploy/{name}.yaml")
        async with connect(find_connection(plane.kubeconfig), max_writes=128) as client:
            yield plane, client


def start_controller(plane, kubeconfig, *options, name=CONTROLLER, until=""):
    """With `until`, return once its log has those words. Its output is in `NAME.out`."""
    command = [sys.executable, "-m", "apportion", "controller", f"--kubeconfig={kubeconfig}"]
    path = plane.folder / f"{name}.log"
    with path.open("wb") as log, path.with_suffix(".out").open("wb") as output:
        plane.processes[name] = subprocess.Popen(
            [*command, "--listen=127.0.0.1:0", *options], stdout=output, stderr=log
        )
    wait_until(lambda: until in path.read_text(), f"the controller to log {until!r}", seconds=120)


def require_kueue():
    try:
        kueue_binary()
    except SkipTest as why:
        sys.exit(f"error: {why}")


def install_kueue(plane, **settings):
    """A real Kueue whose client, like ours, has no limit on its rate."""
    kueue = Kueue(plane, {"clientConnection": {"qps": -1}, **settings})
    kueue.install()
    return kueue


async def while_alive(plane, name, work):
    """The result of `work`, unless the process that it waits for ends first."""
    task = asyncio.ensure_future(work)
    while not task.done():
        await asyncio.wait([task], timeout=1)
        if plane.processes[name].poll() is not None:
            sys.exit(f"{name} ended:\n{(plane.folder / f'{name}.log').read_text()[-2000:]}")
    return task.result()


def peak_mib(plane, name):
    status = Path(f"/proc/{plane.processes[name].pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) >> 10
