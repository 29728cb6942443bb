"""`apportion controller` as a real process."""

import json
import subprocess
import sys
import time
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from harness.control_plane import wait_until

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# Longer than any report or Event waits when all is quiet.
_QUIET_SECONDS = 1.0


class Controller:
    def __init__(self, log, kubeconfig, *options):
        self._log = log
        command = [sys.executable, "-m", "apportion", "controller", f"--kubeconfig={kubeconfig}"]
        with log.open("wb") as stream, log.with_suffix(".out").open("wb") as out:
            self.process = subprocess.Popen(
                [*command, "--listen=127.0.0.1:0", *map(str, options)], stdout=out, stderr=stream
            )

    @property
    def output(self):
        return self._log.read_text()

    @property
    def report(self):
        """What a dry run prints at its end."""
        return self._log.with_suffix(".out").read_text()

    def logged(self, words=""):
        """The entries of the log that have these words."""
        lines = self.output.split("\n")[:-1]
        return [json.loads(line) for line in lines if words in line and line.startswith("{")]

    def until_logged(self, words, times=1):
        def found():
            entries = self.logged(words)
            assert entries or self.process.poll() is None, self.output
            return len(entries) >= times and entries

        return wait_until(found, f"the controller to log {words!r}", seconds=90)

    def deciding(self):
        self.until_logged('"deciding"')
        return self

    def stages(self):
        """The stages that it last began to run, as in `--stages`."""
        entries = self.logged('"deciding"')
        return entries[-1]["stages"] if entries else ""

    def until_running(self, stages):
        wait_until(lambda: self.deciding().stages() == stages, f"it to run {stages}", seconds=90)
        return self

    def until_ready(self):
        wait_until(lambda: self.get("/readyz")[0] == 200, "it to be ready", seconds=90)

    def get(self, path):
        """The status and text of one of its pages."""
        port = self.until_logged("serving metrics")[0]["port"]
        try:
            with _DIRECT.open(f"http://127.0.0.1:{port}{path}", timeout=60) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def writes(self):
        """The writes that were answered. Only the Lease is written by PUT, once it exists."""
        methods = ("POST", "PATCH", "DELETE")
        return sum(self.metric("apportion_api_requests_total", method=each) for each in methods)

    def at_rest(self):
        """Wait until it has nothing left to write. The number of writes so far."""
        deadline, before = time.monotonic() + 60, None
        while time.monotonic() < deadline:
            now = None if self.metric("apportion_write_backlog") else self.writes()
            if now is not None and now == before:
                return now
            before = now
            time.sleep(0.1 if now is None else _QUIET_SECONDS)
        raise AssertionError(f"the controller never stopped writing:\n{self.output[-3000:]}")

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()
