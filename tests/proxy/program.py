"""Real processes for tests: `apportion route` and the mock backend."""

import asyncio
import re
import subprocess
import sys
from contextlib import contextmanager

from harness.machine import ROOT
from tests.proxy.wire import until

ROUTE = [sys.executable, "-m", "apportion", "route"]


@contextmanager
def started(command, **options):
    with subprocess.Popen(command, cwd=ROOT, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Router:
    def __init__(self, process, log_file):
        self.process = process
        self._log_file = log_file

    @classmethod
    async def start(cls, stack, folder, *arguments):
        log_file = folder / "router.log"
        command = [*ROUTE, "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", *arguments]
        with log_file.open("w") as log:
            router = cls(stack.enter_context(started(command, stdout=log, stderr=log)), log_file)
        await until(lambda: "listening on" in router.log or router.process.poll() is not None, 60)
        assert "listening on" in router.log
        router.admin_port, router.port = map(int, re.findall(r" on http.*:(\d+)", router.log))
        return router

    @property
    def log(self):
        return self._log_file.read_text()

    async def exit_code(self):
        return await asyncio.to_thread(self.process.wait, 10)


async def backend_process(stack):
    """The process, and its URL."""
    command = [sys.executable, "-m", "tests.proxy.backend"]
    process = stack.enter_context(started(command, stdout=subprocess.PIPE))
    port = int(await asyncio.to_thread(process.stdout.readline))
    return process, f"http://127.0.0.1:{port}"
