"""Reaching the API server through a proxy. Ours leads to the test's server, whatever is asked."""

import asyncio
import json
import os

import pytest

from apportion._kube import errors
from apportion._kube.client import connect
from apportion._kube.kubeconfig import find_connection
from apportion._kube.proxies import proxy_from_environment
from harness.machine import free_port
from tests.kube.faults import Relay

PASSWORD = "p@ss"


@pytest.fixture(autouse=True)
def no_ambient_proxy(monkeypatch):
    for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


class Proxy(Relay):
    """Speaks SOCKS5, with or without a password, and HTTP CONNECT. `asked` has the last host."""

    asked = ""

    async def _serve(self, reader, writer):
        is_socks = await reader.readexactly(1) == b"\x05"
        if await (self._socks if is_socks else self._connect)(reader, writer):
            await super()._serve(reader, writer)
        writer.close()

    async def _connect(self, reader, writer):
        self.asked = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode().partition(":")[0]
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return True

    async def _socks(self, reader, writer):
        async def counted():
            return await reader.readexactly(ord(await reader.readexactly(1)))

        has_password = 2 in await counted()
        writer.write(bytes([5, 2 * has_password]))
        if has_password:
            _, _, password = await reader.readexactly(1), await counted(), await counted()
            writer.write(bytes([1, is_wrong := password != PASSWORD.encode()]))
            if is_wrong:
                return False
        assert await reader.readexactly(4) == b"\x05\x01\x00\x03"  # by name
        self.asked, _ = (await counted()).decode(), await reader.readexactly(2)
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        return True


def kubeconfig(plane, tmp_path, server="https://testbed.invalid", **fields):
    config = json.loads(plane.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= {"server": server}
    config["clusters"][0]["cluster"] |= {k.replace("_", "-"): v for k, v in fields.items()}
    (tmp_path / "config").write_text(json.dumps(config))
    return tmp_path / "config"


async def kinds_at(config):
    async with connect(find_connection(config), patience=0) as client:
        return {resource.kind for resource in await client.served("", "v1")}


@pytest.mark.server
@pytest.mark.parametrize("scheme", ["http://", "socks5://", "socks5h://", "socks5://me:p%40ss@"])
async def test_a_proxy_is_taken_from_the_kubeconfig_or_the_environment(
    plane, tmp_path, monkeypatch, scheme
):
    async with Proxy(plane.port) as proxy:
        url = proxy.url.replace("https://", scheme)
        assert "Pod" in await kinds_at(kubeconfig(plane, tmp_path, proxy_url=url))
        assert proxy.asked == "testbed.invalid"
        monkeypatch.setenv("HTTPS_PROXY", url)
        with pytest.raises(errors.Untrusted):
            await kinds_at(kubeconfig(plane, tmp_path, "https://other.invalid"))
        name = {"tls_server_name": "testbed.invalid"}
        assert "Pod" in await kinds_at(kubeconfig(plane, tmp_path, "https://other.invalid", **name))
        assert proxy.asked == "other.invalid"


@pytest.mark.server
def test_the_controllers_event_loop_can_use_a_socks_proxy(plane, tmp_path):
    async def through_proxy():
        async with Proxy(plane.port) as proxy:
            url = proxy.url.replace("https", "socks5")
            return await kinds_at(kubeconfig(plane, tmp_path, proxy_url=url))

    with asyncio.Runner(loop_factory=pytest.importorskip("uvloop").new_event_loop) as runner:
        assert "Pod" in runner.run(through_proxy())


@pytest.mark.server
async def test_a_socks_proxy_that_refuses_is_named_without_its_password(plane, tmp_path):
    async with Proxy(plane.port) as proxy:
        for address in proxy.url.removeprefix("https://"), f"127.0.0.1:{free_port()}":
            config = kubeconfig(plane, tmp_path, proxy_url=f"socks5://me:wrong@{address}")
            with pytest.raises(errors.Unreachable, match="SOCKS proxy") as raised:
                await kinds_at(config)
            assert not raised.value.maybe_applied
            assert "wrong" not in str(raised.value)


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", "localhost 127.0.0.9:6443 [::1]", "a.invalid 192.0.2.7"),
        ("*", "a.invalid 192.0.2.7", ""),
        ("a.invalid", "a.invalid:6443 API.A.invalid", "data.invalid"),
        ("*.a.invalid", "api.a.invalid:6443 x.y.a.invalid", "a.invalid"),
        (" .a.invalid , ,b.invalid", "api.a.invalid b.invalid", "a.invalid"),
        ("a.invalid:443", "a.invalid a.invalid:443 api.a.invalid", "a.invalid:6443"),
        ("*.a.invalid:6443", "api.a.invalid:6443", "api.a.invalid"),
        ("192.0.2.0/24,2001:db8::/32", "192.0.2.7 [2001:db8::1]:6443", "198.51.100.1 a.invalid"),
        (
            "192.0.2.7:443,[2001:db8::1]:443",
            "192.0.2.7 [2001:db8::1]",
            "192.0.2.7:1 [2001:db8::1]:1",
        ),
        ("2001:db8::1", "[2001:db8:0::1]:6443", "[2001:db8::2]"),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("https_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    wanted = dict.fromkeys(direct.split(), "")
    wanted |= dict.fromkeys(proxied.split(), "http://proxy.invalid:3128")
    assert {host: proxy_from_environment(f"https://{host}") for host in wanted} == wanted
