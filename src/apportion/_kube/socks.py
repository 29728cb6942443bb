"""Connections through a SOCKS5 proxy, which also looks up the server's name."""

import socket
import ssl
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from python_socks import ProxyError, ProxyType
from python_socks.async_.asyncio import Proxy

_USUAL_PORT = 1080


class _NoLookup(AbstractResolver):
    async def resolve(self, host: str, port: int = 0, family: int = 0) -> list[ResolveResult]:
        unspecified = socket.AF_UNSPEC
        return [
            ResolveResult(hostname=host, host=host, port=port, family=unspecified, proto=0, flags=0)
        ]

    async def close(self) -> None:
        return None


class SocksConnector(aiohttp.TCPConnector):
    """Unlike that of aiohttp-socks, it keeps to a kubeconfig's `tls-server-name`."""

    def __init__(self, proxy: str) -> None:
        super().__init__(limit=0, resolver=_NoLookup())
        url = urlsplit(proxy)
        account = (unquote(each) if each else None for each in (url.username, url.password))
        address = (url.hostname or "", url.port or _USUAL_PORT)
        self._proxy = Proxy.create(ProxyType.SOCKS5, *address, *account, rdns=True)

    async def _wrap_create_connection(self, *args: Any, **given: Any) -> Any:
        request = given["req"]
        tls = {"ssl": given["ssl"], "server_hostname": given["server_hostname"]}
        try:
            link = await self._proxy.connect(request.url.raw_host, request.port)
            return await self._loop.create_connection(*args, sock=link, **tls)
        except ssl.SSLCertVerificationError as error:
            raise aiohttp.ClientConnectorCertificateError(request.connection_key, error) from None
        except (OSError, ProxyError) as error:
            cause = OSError(f"through the SOCKS proxy: {error}")
            raise aiohttp.ClientConnectorError(request.connection_key, cause) from None
