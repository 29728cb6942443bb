"""`apportion route` as a process: signals, its log, and its options."""

import asyncio
import re
import signal
import socket
import subprocess
import sys
from collections import Counter

import pytest
import yaml
from typer.main import get_command

from apportion._cli.app import app
from apportion._model.errors import InputError
from apportion._proxy.server import Proxy
from apportion._proxy.settings import ProxySettings
from harness.machine import ROOT
from tests.proxy.backend import END, STREAM, holds, sends, sized
from tests.proxy.program import ROUTE, Router, backend_process
from tests.proxy.rig import ANY_PORT
from tests.proxy.wire import Wire, ask, chunk, get, request, until

COMMAND = get_command(app).commands["route"]


async def test_a_backend_killed_under_load_loses_no_request(rig, tmp_path):
    (victim, victims_url), (_, url) = [await backend_process(rig) for _ in range(2)]
    router = await Router.start(rig, tmp_path, f"--endpoint={victims_url}", f"--endpoint={url}")
    served = Counter()

    async def client():
        wire = await Wire.open(router.port)
        for _ in range(20):
            reply = await wire.ask(request())
            assert (reply.status, reply.body) == (200, b"{}")
            served[reply.endpoint] += 1
            if served["endpoint-1"] == 50:
                victim.kill()
        wire.close()

    await asyncio.gather(*(client() for _ in range(32)))
    assert served.total() == 640
    assert 50 <= served["endpoint-1"] < 100
    metrics = (await ask(router.admin_port, get("/metrics"))).body.decode()
    assert float(re.search(r"^apportion_route_retries_total (.*)", metrics, re.M)[1]) > 0
    assert re.findall(r"^apportion_route_in_flight.* (.*)", metrics, re.M) == ["0.0", "0.0"]


async def draining(rig, tmp_path, *arguments):
    """A router that got SIGTERM with a stream under way, an idle client and a waiting one."""
    backend = await rig.backend(holds)
    router = await Router.start(rig, tmp_path, f"--endpoint={backend.url}", *arguments)
    streaming, waiting, idle = wires = [await Wire.open(router.port) for _ in range(3)]
    for wire in wires:
        rig.callback(wire.close)
    streaming.send(request({"stream": True}))
    await until(lambda: backend.calls)
    backend.calls[0].write(STREAM + chunk(b"one "))
    await streaming.head()
    waiting.send(request())
    await until(lambda: len(backend.calls) == 2)
    router.process.send_signal(signal.SIGTERM)
    await until(lambda: "draining" in router.log)
    return router, backend, streaming, waiting, idle


async def test_sigterm_lets_requests_finish_and_takes_no_new_connection(rig, tmp_path):
    router, backend, streaming, waiting, idle = await draining(rig, tmp_path)
    assert await idle.ended()
    with pytest.raises(ConnectionRefusedError):
        await Wire.open(router.port)
    assert router.process.poll() is None
    backend.calls[0].write(chunk(b"two") + END)
    backend.calls[1].write(sized())
    assert await streaming.rest() == b"one two"
    assert (await waiting.reply()).headers["connection"] == "close"
    assert await router.exit_code() == 0
    assert "Traceback" not in router.log


@pytest.mark.parametrize("cause", ["timeout", "second signal"])
async def test_draining_is_cut_short(rig, tmp_path, cause):
    seconds = 0.2 if cause == "timeout" else 60
    router, backend, *_ = await draining(rig, tmp_path, f"--drain-timeout={seconds}")
    if cause == "second signal":
        router.process.send_signal(signal.SIGINT)
    assert await router.exit_code() == 0
    await until(lambda: all(call.closed for call in backend.calls))
    assert "Traceback" not in router.log


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1], ids=lambda each: each.name)
async def test_a_signal_to_reload_cuts_no_stream(rig, tmp_path, number):
    backend = await rig.backend(sends(STREAM + chunk(b"one ")))
    router = await Router.start(rig, tmp_path, f"--endpoint={backend.url}")
    wire = await Wire.open(router.port)
    rig.callback(wire.close)
    wire.send(request({"stream": True}))
    await wire.head()
    router.process.send_signal(number)
    await until(lambda: number.name in router.log or router.process.poll() is not None)
    backend.calls[0].write(chunk(b"two") + END)
    assert await wire.rest() == b"one two"
    assert (await ask(router.port, get("/readyz"))).status == 200


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
async def test_a_draining_proxy_says_so_to_a_probe(rig, path):
    await rig.behind_proxy()
    wire = await rig.connect()
    assert (await wire.ask(get(path))).status == 200
    _, reply = await asyncio.gather(rig.proxy.drain(), wire.ask(get(path)))
    assert (reply.status, reply.json["status"]) == (503, "draining")


async def test_prompts_and_keys_are_never_logged_and_names_stay_text(rig, tmp_path):
    backend = await rig.backend(models=["m", "red\x1b[31m"])
    other = await rig.backend()
    arguments = f"--endpoint={backend.url}", f"--endpoint={other.url}", "--endpoint-key=private"
    router = await Router.start(rig, tmp_path, *arguments)
    secret = request({"prompt": "private"}, "/v1/completions?private", "Authorization: private")
    bad = [secret.replace(b"Host:", b"private"), secret.replace(b"{", b"["), b"private\r\n\r\n"]
    for reply in (sized(b"private"), b"private\r\n", sized(b"private", 500), b"HTTP/1.1 private"):
        backend.serve = sends(reply, then_close=True)
        for data in [secret] * 10 + bad:
            await ask(router.port, data)
            await ask(router.admin_port, data.replace(b"/v1/completions", b"/scores"))
    for page in ("/metrics", "/endpoints", "/picks"):
        assert b"private" not in (await ask(router.admin_port, get(page))).body
    router.process.terminate()
    assert await router.exit_code() == 0
    assert "is ejected for" in router.log
    assert "private" not in router.log
    assert "\x1b" not in router.log


def test_a_port_that_is_taken_ends_with_a_clear_error(tmp_path):
    (file := tmp_path / "endpoints").write_text("endpoints: []")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        command = [*ROUTE, f"--endpoints-file={file}", f"--listen={listen}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert done.stderr == f"error: --listen: cannot listen on {listen}: Address already in use\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name the model servers"),
        (["--endpoint=x", "--listen=8080"], "--listen: '8080' is not HOST:PORT"),
        (["--endpoint=x", "--endpoint-key=a\nb"], "--endpoint-key: a key is one line"),
    ],
)
def test_a_bad_option_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        COMMAND.main(arguments, standalone_mode=False)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("endpoints", ("llm:8000",), "--endpoint: 'llm:8000' is not a URL"),
        ("dns", ("ftp://llm",), "--dns: 'ftp://llm' is not a URL"),
        ("allowed_paths", ("/a/../b",), "--allow-path: '/a/../b' is not a path"),
        ("ca_file", "text", "file: holds no PEM certificate"),
        ("config", "kind: A\n---\nkind: B", "file: expected one EndpointPickerConfig, found 0"),
        (
            "config",
            "apiVersion: llm-d.ai/v1alpha1\nkind: EndpointPickerConfig\nplugins: [{type: x}]",
            "file:3: EndpointPickerConfig: plugins: unsupported plugin type x",
        ),
        (
            "endpoints_file",
            "endpoints: [{name: a, url: 'http://b'}, {name: a, url: 'http://c'}]",
            "file: two endpoints are named a",
        ),
    ],
)
async def test_a_bad_setting_is_refused_before_anything_starts(tmp_path, field, value, message):
    if isinstance(value, str):
        (tmp_path / "file").write_text(value)
        value = tmp_path / "file"
    with pytest.raises(InputError, match=message):
        Proxy(ProxySettings(listen=ANY_PORT, **{field: value}))


def test_the_manual_lists_every_option():
    manual = (ROOT / "docs/proxy.md").read_text()
    assert [each.opts[0] for each in COMMAND.params if f"`{each.opts[0]}" not in manual] == []


def test_the_deployment_runs_the_command_on_its_ports_and_leaves_time_to_drain():
    deployment, service = yaml.safe_load_all((ROOT / "deploy/router.yaml").read_text())
    template = deployment["spec"]["template"]
    (container,) = template["spec"]["containers"]
    name, *arguments = container["args"]
    options = COMMAND.make_context(name, arguments).params
    ports = {port["name"]: f"0.0.0.0:{port['containerPort']}" for port in container["ports"]}
    assert ports == {"http": options["listen"], "metrics": options["metrics_listen"]}
    assert options["admin_listen"].startswith("127.0.0.1:")
    assert container["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": "http"}
    assert container["livenessProbe"]["httpGet"] == {"path": "/healthz", "port": "http"}
    assert [port["targetPort"] for port in service["spec"]["ports"]] == ["http"]
    assert service["spec"]["selector"] == template["metadata"]["labels"]
    needed = container["lifecycle"]["preStop"]["sleep"]["seconds"] + options["drain_timeout"]
    assert template["spec"]["terminationGracePeriodSeconds"] > needed


def test_grpc_zeromq_and_the_api_client_are_imported_only_when_used():
    script = "import sys, apportion._cli.app, apportion._proxy.process; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    late = {"grpclib", "google.protobuf", "cryptography", "zmq", "apportion._kube"}
    assert "apportion._proxy.server" in loaded
    assert late.intersection(loaded) == set()
