"""HTTP to the API server: credentials, timeouts, and the retries that are safe."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import urlencode

import aiohttp
from aiohttp import ClientResponse, ClientTimeout
from msgspec import Struct
from yarl import URL

from apportion._kube import errors
from apportion._kube.connection import Authenticator, Connection
from apportion._kube.gate import WriteGate
from apportion._kube.proxies import SOCKS_SCHEMES
from apportion._kube.tasks import Backoff

_CONNECT_SECONDS = 10
_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)


class ApiRequest(Struct, frozen=True):
    method: str
    path: str  # already escaped
    query: Mapping[str, str] = {}  # empty values are left out
    body: bytes | None = None
    content_type: str = "application/json"
    gate: WriteGate | None = None


class Transport:
    """`timeout` bounds one attempt, and `patience` the time in which another may start."""

    def __init__(self, connection: Connection, *, timeout: float, patience: float) -> None:
        self.connection = connection
        self.answers: Counter[tuple[str, int]] = Counter()  # by method and status
        self._timeout = ClientTimeout(total=timeout, connect=_CONNECT_SECONDS)
        self._patience = patience
        self._server = str(URL(connection.server)).rstrip("/")
        self._authenticator = Authenticator(connection)
        is_socks = connection.proxy.startswith(SOCKS_SCHEMES)
        self._http_proxy = None if is_socks else connection.proxy or None
        self._session = aiohttp.ClientSession(
            # Clients bound their writes. A bound here would queue Lease renewals behind them.
            connector=_socks(connection.proxy) if is_socks else aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Accept": "application/json", "User-Agent": "apportion"},
            middlewares=(_send_once,),
        )

    async def close(self) -> None:
        self._authenticator.close()
        await self._session.close()

    async def send(self, request: ApiRequest) -> bytes:
        """The body of the answer. A write is sent again only if it surely had no effect."""
        deadline = time.monotonic() + self._patience
        backoff = Backoff()
        while True:
            try:
                with self._translated_errors():
                    async with await self._open(request, self._timeout) as response:
                        return await response.read()
            except (errors.Throttled, errors.ServerError, errors.Unreachable) as error:
                asked = error.retry_after if isinstance(error, errors.ApiError) else None
                delay = max(asked or 0, backoff.next())
                unsafe = error.maybe_applied and request.method != "GET"
                if unsafe or time.monotonic() + delay > deadline:
                    raise
            await asyncio.sleep(delay)

    async def stream(
        self, request: ApiRequest, silence: float
    ) -> AsyncGenerator[list[bytes], None]:
        """Whole lines, as many at a time as have come. A longer silence means a dead peer."""
        timeout = ClientTimeout(connect=_CONNECT_SECONDS, sock_read=silence)
        with self._translated_errors():
            async with await self._open(request, timeout) as response:
                unfinished = b""
                async for chunk in response.content.iter_any():
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    yield lines

    async def _open(self, request: ApiRequest, timeout: ClientTimeout) -> ClientResponse:
        try:
            return await self._attempt(request, timeout)
        except errors.Unauthorized:
            return await self._attempt(request, timeout)  # with renewed credentials

    async def _attempt(self, request: ApiRequest, timeout: ClientTimeout) -> ClientResponse:
        identity = await self._authenticator.identity()
        if request.gate:
            request.gate.check()
        query = urlencode({name: value for name, value in request.query.items() if value})
        response = await self._session.request(
            request.method,
            URL(f"{self._server}{request.path}?{query}".removesuffix("?"), encoded=True),
            data=request.body,
            headers=(*identity.headers, ("Content-Type", request.content_type)),
            ssl=identity.tls,
            server_hostname=self.connection.server_name or None,
            proxy=self._http_proxy,
            timeout=timeout,
            allow_redirects=False,
        )
        method = "DRY-RUN" if request.query.get("dryRun") else request.method
        self.answers[method, response.status] += 1
        if response.status < 300:
            return response
        if response.status == 401:
            self._authenticator.refused(identity)
        async with response:
            body = await response.read()
        raise errors.api_error(response.status, body, response.headers.get("Retry-After", ""))

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except aiohttp.ClientConnectorCertificateError as error:
            raise errors.Untrusted(
                f"cannot verify the certificate of {self._server}: {error.certificate_error}"
            ) from None
        except (aiohttp.ClientError, OSError) as error:
            raise errors.Unreachable(
                f"no answer from {self._server}: {_cause(error)}",
                maybe_applied=not isinstance(error, _NEVER_SENT),
            ) from None


def _socks(proxy: str) -> aiohttp.TCPConnector:
    from apportion._kube.socks import SocksConnector

    return SocksConnector(proxy)


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> ClientResponse:
    """aiohttp repeats a PUT or DELETE whose connection broke, which hides that the first landed."""
    try:
        return await send(request)
    except _NEVER_SENT:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError(str(error)) from None


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, aiohttp.ClientResponseError):
        return error.message  # Its full text has the proxy's URL, password and all.
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error) or "the connection was reset"
    return str(error) or type(error).__name__
