"""The backends, load and process readings of the proxy's benchmark. All are on loopback."""

import asyncio
import json
import logging
import os
import re
import secrets
import subprocess
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from aiohttp import web

from harness.envoy import envoy
from harness.machine import free_port

BACKENDS = 4
EVENTS = 100
EVENT_INTERVAL = 0.01  # so that each event comes in a read of its own, as from a real server

COMPLETION = json.dumps(
    {
        "id": "cmpl-1",
        "object": "text_completion",
        "model": "m",
        "choices": [{"index": 0, "text": "word " * 40, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 2048, "completion_tokens": 40, "total_tokens": 2088},
    }
)
EVENT = b'data: {"id":"cmpl-1","model":"m","choices":[{"index":0,"text":" word"}]}\n\n'
# Both routers ask for the models. The peer also asks for the server's details, and would look on a
# model hub for a tokenizer unless the path named there exists.
DETAILS = json.dumps(
    {"data": [{"id": "m"}], "model_path": ".", "tokenizer_path": ".", "served_model_name": "m"}
)

NGINX = """
daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
events {{ worker_connections 1024; }}
http {{
  access_log off; keepalive_requests 100000000; default_type application/json;
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  server {{
    {listen}
    location /v1/completions {{ return 200 '{completion}'; }}
    location /metrics {{ return 200 'vllm:num_requests_waiting 0\\n'; }}
    location / {{ return 200 '{details}'; }}
  }}
}}
"""

LOAD = """
local prefixes, sent = {}, 0
for group = 1, 64 do prefixes[group] = string.rep(string.format("group%02d ", group), 768) end
function init(args) run, streamed = args[1], args[2] end
function request()
  sent = sent + 1
  local tail = string.rep(string.format("%s%07d ", run, sent), 128)
  local body = '{"model":"m","max_tokens":40,"stream":' .. streamed .. ',"prompt":"'
    .. prefixes[math.random(64)] .. tail .. '"}'
  return wrk.format("POST", "/v1/completions", {["Content-Type"] = "application/json"}, body)
end
"""


def on_core(index):
    """Routers get the last core, and the rest of the rig gets the first."""
    return ["taskset", "-c", str(sorted(os.sched_getaffinity(0))[index])]


def wait_for(url, body=None):
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 60
    while True:
        try:
            return direct.open(request, timeout=5).read()
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


class Router:
    """A router's process, from when it first serves a completion."""

    def __init__(self, command, backends):
        self.port = free_port()
        self._command = [*on_core(-1), *command(backends, self.port)]

    def __enter__(self):
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(self._command, stdout=quiet, stderr=quiet)
        try:
            self._started()
            wait_for(f"http://127.0.0.1:{self.port}/v1/completions", b'{"model":"m","prompt":"a"}')
        except BaseException:
            self.__exit__()
            raise
        return self

    def _started(self):
        pass

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def cpu_seconds(self):
        """User and system time of all its threads."""
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_mib(self):
        pages = int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


class EndpointPicker(Router):
    """Its `port` is that of the Envoy in front of it."""

    def __init__(self, command, backends, folder):
        super().__init__(command, backends)
        self._folder, self._stack = folder, ExitStack()

    def _started(self):
        self.port = self._stack.enter_context(envoy(self._folder, self.port, on_core(0)))

    def __exit__(self, *_):
        self._stack.close()
        super().__exit__()


@contextmanager
def nginx(folder):
    ports = [free_port() for _ in range(BACKENDS)]
    listen = " ".join(f"listen 127.0.0.1:{port};" for port in ports)
    config = folder / "nginx.conf"
    config.write_text(
        NGINX.format(folder=folder, listen=listen, completion=COMPLETION, details=DETAILS)
    )
    with subprocess.Popen([*on_core(0), "nginx", "-e", "stderr", "-c", config]) as process:
        try:
            urls = [f"http://127.0.0.1:{port}" for port in ports]
            wait_for(urls[0])
            yield urls
        finally:
            process.terminate()


class PacedStreams:
    """Backends that stream, which nginx cannot do at a pace."""

    def __enter__(self):
        self.events = 0
        logging.getLogger("aiohttp.server").disabled = True  # the peer tries gRPC on them first
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._serve)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(self._runner.setup())
        for _ in range(BACKENDS):
            self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        self.urls = [f"http://127.0.0.1:{port}" for _, port in self._runner.addresses]
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.run_until_complete(self._runner.cleanup())
        self._loop.close()

    async def _serve(self, request):
        if request.method != "POST":
            return web.json_response(text=DETAILS)
        if not (await request.json()).get("stream"):
            return web.json_response(text=COMPLETION)
        reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):  # wrk leaves when its time is up
            await reply.prepare(request)
            for event in [EVENT] * (EVENTS - 1) + [b"data: [DONE]\n\n"]:
                await asyncio.sleep(EVENT_INTERVAL)
                await reply.write(event)
                self.events += 1
        return reply


def post(port, folder, seconds, streamed=False):
    """Apply the load, and return how many requests were served. Any error ends the run."""
    script = folder / "load.lua"
    script.write_text(LOAD)
    wrk = ["wrk", "-t1", "-c32", f"-d{seconds}", "--timeout=30", "-s", script]
    arguments = [f"http://127.0.0.1:{port}", "--", secrets.token_hex(4), json.dumps(streamed)]
    output = subprocess.check_output([*on_core(0), *wrk, *arguments], text=True)
    if "Non-2xx" in output or "Socket errors" in output:
        raise SystemExit(f"the router failed requests:\n{output}")
    return int(re.search(r"(\d+) requests in", output)[1])
