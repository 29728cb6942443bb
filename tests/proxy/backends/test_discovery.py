"""Endpoints that change while the proxy runs."""

import socket

import pytest

from apportion._model.errors import InputError
from apportion._proxy.backends.discovery import EndpointDiscovery, resolve
from apportion._proxy.backends.endpoints_file import read_endpoints_file
from apportion._proxy.settings import ProxySettings
from tests.proxy.backend import END, STREAM, sends
from tests.proxy.rig import ANY_PORT
from tests.proxy.wire import chunk, request, until


def rewrite(path, text):
    """In one step, as the kubelet updates a ConfigMap."""
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(path)


async def test_an_endpoint_that_leaves_the_file_finishes_its_stream_and_gets_no_more(rig, tmp_path):
    old, new = await rig.backend(sends(STREAM + chunk(b"one "))), await rig.backend()
    rewrite(file := tmp_path / "endpoints", old.url)
    await rig.start(endpoints_file=file)
    wire = await rig.connect(request({"stream": True}))
    await wire.head()
    rewrite(file, new.url)
    await rig.expect("state", {old.url: "draining", new.url: "up"})
    assert {(await rig.complete()).endpoint for _ in range(10)} == {"endpoint-2"}
    (call,) = old.calls
    call.write(chunk(b"two") + END)
    assert await wire.rest() == b"one two"
    await until(lambda: call.closed)


BROKEN = [
    None,
    "",
    "# http://a\n",
    "---\n# endpoints:\n#   - http://a\n",
    "endpoints:",
    "endpoints:\n  # - http://a\n",
    "endpoints:\n  -",
    "endpoints: [",
    "{}",
    "not a url",
]


@pytest.mark.parametrize("text", BROKEN)
async def test_a_broken_file_keeps_the_last_endpoints(rig, tmp_path, caplog, text):
    backend = await rig.backend()
    rewrite(file := tmp_path / "endpoints", backend.url)
    await rig.start(endpoints_file=file)
    file.unlink() if text is None else rewrite(file, text)
    await until(lambda: "keeping the last endpoints" in caplog.text)
    assert (await rig.complete()).status == 200
    rewrite(file, "endpoints: []")
    await rig.expect("state", {})
    assert (await rig.complete()).error == (503, "no_endpoint")


async def test_a_file_cut_within_a_line_keeps_the_last_endpoints(rig, tmp_path, caplog):
    first, second = await rig.backend(), await rig.backend()
    rewrite(file := tmp_path / "endpoints", f"{first.url}/team\n{second.url}\n")
    await rig.start(endpoints_file=file)
    before = await rig.endpoints("state")
    rewrite(file, f"{first.url}/te")
    await until(lambda: "seems cut short" in caplog.text)
    assert await rig.endpoints("state") == before
    rewrite(file, f"{first.url}/te\n")
    await rig.expect("state", {f"{first.url}/te": "up"})


async def test_a_file_seen_half_written_removes_no_endpoint(tmp_path):
    rewrite(file := tmp_path / "endpoints", "http://a\nhttp://b\n")
    discovery, seen = (
        EndpointDiscovery(ProxySettings(listen=ANY_PORT, endpoints_file=file)),
        [],
    )
    for text in ["http://c\n", "http://c\nhttp://b\n", "http://c\nhttp://b\n"]:
        rewrite(file, text)
        await discovery.refresh()
        seen.append([(each.name, each.address.host) for each in discovery.specs()])
    assert seen[0] == seen[1] == [("endpoint-1", "a"), ("endpoint-2", "b")]
    assert seen[2] == [("endpoint-3", "c"), ("endpoint-2", "b")]


async def test_a_name_that_the_operator_gave_is_not_given_again(tmp_path):
    file = tmp_path / "endpoints"
    rewrite(file, "endpoints: ['http://a', {url: 'http://b', name: endpoint-1}]")
    discovery = EndpointDiscovery(ProxySettings(listen=ANY_PORT, endpoints_file=file))
    assert [each.name for each in discovery.specs()] == ["endpoint-2", "endpoint-1"]


async def test_a_named_endpoint_can_change_its_labels_and_its_address(rig, tmp_path):
    first, second = await rig.backend(), await rig.backend()
    entry = "endpoints: [{{name: a, url: '{}', labels: {{zone: {}}}}}]".format
    rewrite(file := tmp_path / "endpoints", entry(first.url, "east"))
    await rig.start(endpoints_file=file)
    rewrite(file, entry(first.url, "west"))
    await rig.expect("labels", {first.url: {"zone": "west"}})
    rewrite(file, entry(second.url, "west"))
    await rig.expect("state", {second.url: "up"})
    assert (await rig.complete()).endpoint == "a"
    assert (len(first.calls), len(second.calls)) == (0, 1)


async def test_endpoints_follow_the_addresses_of_a_name(rig, caplog):
    first = await rig.backend()
    second = await rig.backend(host="127.0.0.2", port=first.port)
    answer = ["127.0.0.1"]

    async def resolver(name):
        assert name == "llm.test"
        if isinstance(answer, OSError):
            raise answer
        return answer

    await rig.start(dns=(f"http://llm.test:{first.port}",), resolver=resolver)
    assert (await rig.complete()).endpoint == first.name
    answer = ["127.0.0.2", "127.0.0.1"]
    await rig.expect("state", {first.url: "up", second.url: "up"})
    answer = ["127.0.0.2"]
    await rig.expect("state", {second.url: "up"})
    answer = socket.gaierror(socket.EAI_AGAIN, "the name server is away")
    await until(lambda: "the name server is away" in caplog.text)
    assert (await rig.complete()).endpoint == "endpoint-2"
    answer = socket.gaierror(socket.EAI_NONAME, "no Pod is ready")
    await rig.expect("state", {})


async def test_the_systems_resolver_gives_a_dual_stack_host_once(rig):
    backend = await rig.backend()
    await rig.start(dns=(f"http://localhost:{backend.port}",), resolver=resolve)
    assert await rig.endpoints("state") == {backend.url: "up"}


@pytest.mark.parametrize(
    "text",
    [
        "http://a:1\nhttps://b/v1\n",
        "\ufeff# mine\r\n\r\n  http://A:1/  # first\r\nhttps://b:443",
        "---\nendpoints:\n  - http://a:1\n  - url: https://b\n",
        '{"endpoints": ["http://a:1", {"url": "https://b"}]}',
    ],
)
def test_an_endpoints_file_reads_alike_in_each_form(tmp_path, text):
    rewrite(file := tmp_path / "endpoints", text)
    urls = [each.address.url for each in read_endpoints_file(file)]
    assert urls == ["http://a:1", "https://b:443"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("http://a\nb:8000", ":2: 'b:8000' is not a URL"),
        ("http://a:99999", ":1: 'http://a:99999' is not a URL"),
        ("http://me:secret@a", ":1: a URL must not hold a user name or password$"),
        ("- http://a", ":1: put the list under the key `endpoints`"),
        ('["http://a"]', ":1: put the list under the key `endpoints`"),
        ("endpoint: []", ":1: endpoint: unknown field; did you mean endpoints"),
        ("endpoints:\n- url: http://a\n  nam: a", r":3: endpoints\[0\].nam: unknown field; did"),
        ("endpoints:\n- http://a\n-", r":\d: endpoints\[1\]: expected a URL"),
        ("endpoints:\n- name: a", r":2: endpoints\[0\].url: missing"),
        ("endpoints:\n- url: http://a\n  labels: {a: 1}", ":3: .*labels.a: expected text, got 1"),
        ("endpoints:\n- url: http://a\n  cacheTokens: 0", r":3: endpoints\[0\].cacheTokens"),
        ('endpoints:\n- {url: "http://a", name: "x\\r\\ny: z"}', r":2: endpoints\[0\]: a name is"),
    ],
)
def test_a_fault_in_an_endpoints_file_is_reported_with_its_line(tmp_path, text, message):
    rewrite(file := tmp_path / "endpoints", text)
    with pytest.raises(InputError, match=f"endpoints{message}"):
        read_endpoints_file(file)
