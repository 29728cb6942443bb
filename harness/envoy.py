"""A real Envoy on loopback, with the config that `deploy/` ships."""

import os
import signal
import subprocess
from contextlib import contextmanager

from harness.machine import ROOT, free_port, program


@contextmanager
def envoy(folder, picker_port, prefix=()):
    """Yields the port on which it will soon listen. `prefix` goes before its command."""
    port, config = free_port(), folder / "envoy.yaml"
    ports = {
        "port_value: 8081": f"port_value: {port}",
        "port_value: 9002": f"port_value: {picker_port}",
    }
    text = (ROOT / "deploy/envoy/envoy.yaml").read_text()
    for shipped, ours in ports.items():
        assert shipped in text
        text = text.replace(shipped, ours)
    config.write_text(text)
    options = ["--concurrency", "1", "--disable-hot-restart", "--log-level", "error"]
    command = [*prefix, program("envoy"), "-c", config, *options]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            yield port
        finally:
            os.killpg(process.pid, signal.SIGKILL)  # the program may be a launcher
