"""What the controller's benchmarks share: a real control plane, and the controller on it."""

import asyncio
import shutil
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from apportion._kube.client import connect
from apportion._kube.kubeconfig import find_connection
from harness.control_plane import ControlPlane
from harness.machine import ROOT

CONTROLLER = "controller"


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


def start_controller(plane, kubeconfig, *options):
    command = [sys.executable, "-m", "apportion", "controller", f"--kubeconfig={kubeconfig}"]
    with (plane.folder / "controller.log").open("wb") as log:
        plane.processes[CONTROLLER] = subprocess.Popen(
            [*command, "--listen=127.0.0.1:0", *options], stderr=log
        )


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
