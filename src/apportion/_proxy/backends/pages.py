"""GET requests that the proxy itself makes of a backend."""

import ssl
from collections.abc import Mapping

import aiohttp
from msgspec import Struct

from apportion._proxy.backends.upstream import CONNECT_TIMEOUT
from apportion._proxy.settings import Address

KEY_REFUSED = frozenset({401, 403})
PAGE_ABSENT = frozenset({404, 405, 501})

_MAX_PAGE_BYTES = 16 * 1024 * 1024
_TIMEOUT = aiohttp.ClientTimeout(total=CONNECT_TIMEOUT + 1, connect=CONNECT_TIMEOUT)


class FetchedPage(Struct, frozen=True):
    status: int = 0  # 0 if there was no whole reply
    body: bytes = b""
    connected: bool = True


class PageFetcher:
    def __init__(self, tls: ssl.SSLContext) -> None:
        self.tls = tls
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls, use_dns_cache=False),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_TIMEOUT,
        )

    async def close(self) -> None:
        await self._session.close()

    async def get(self, address: Address, path: str, headers: Mapping[str, str]) -> FetchedPage:
        try:
            async with self._session.get(
                address.url + path,
                headers={**headers, "Host": address.host_header},
                server_hostname=address.server_name if address.tls else None,
                allow_redirects=False,  # they would lead the proxy, and the key, elsewhere
            ) as reply:
                body = bytearray()
                async for piece in reply.content.iter_any():
                    body += piece
                    if len(body) > _MAX_PAGE_BYTES:
                        return FetchedPage()
                return FetchedPage(reply.status, bytes(body))
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            return FetchedPage(connected=False)
        except (aiohttp.ClientError, OSError, ValueError):
            return FetchedPage()
