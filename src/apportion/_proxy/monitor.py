"""Watches the backends: their models, their load, and whether they take connections."""

import asyncio
import logging
import ssl
from collections.abc import Iterable

import aiohttp
import msgspec

from apportion._proxy.backend import Backend, ModelCard
from apportion._proxy.exchange import is_unreachable
from apportion._proxy.gauges import Gauges, read_gauges
from apportion._proxy.roster import Roster
from apportion._proxy.targets import Target
from apportion._proxy.upstream import CONNECT_TIMEOUT

log = logging.getLogger(__name__)

_MAX_PAGE_BYTES = 16 * 1024 * 1024
_TIMEOUT = aiohttp.ClientTimeout(total=CONNECT_TIMEOUT + 1, connect=CONNECT_TIMEOUT)
# In scrapes. A page that is absent is asked for as seldom as the models, to spare the server's log.
_MODELS_EVERY = 10
_STALE_AFTER = 5.0
# Scrapes that end this close together reach the picker as one update.
_PUBLISH_DELAY = 0.01
_ABSENT = frozenset({401, 403, 404, 405, 501})


class _Page(msgspec.Struct, frozen=True):
    status: int = 0  # 0 if there was no whole reply
    body: bytes = b""


class _Entry(msgspec.Struct):
    id: str


class _Listing(msgspec.Struct):
    data: list[dict[str, object]] | None = None


def read_models(page: bytes) -> list[ModelCard] | None:
    """The models and adapters on a `/v1/models` page, or None if it is not one."""
    try:
        return [_card(entry) for entry in msgspec.json.decode(page, type=_Listing).data or ()]
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def _card(entry: dict[str, object]) -> ModelCard:
    try:
        return msgspec.convert(entry, ModelCard)
    except msgspec.ValidationError:
        return ModelCard(id=msgspec.convert(entry, _Entry).id)


class Monitor:
    def __init__(self, roster: Roster, tls: ssl.SSLContext, key: str, interval: float) -> None:
        self.roster = roster
        self.interval = interval
        self._tls = tls
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls, use_dns_cache=False),
            headers={"Authorization": f"Bearer {key}"} if key else None,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=_TIMEOUT,
        )
        self._watching: dict[Backend, asyncio.Task[None]] = {}
        self._publishing: asyncio.TimerHandle | None = None

    async def follow(self, targets: Iterable[Target]) -> None:
        """Make these the roster. A newcomer is first asked for its models."""
        backends = [self._backend_for(target) for target in targets]
        newcomers = [_Watch(each, self) for each in backends if each not in self._watching]
        await asyncio.gather(*(watch.look() for watch in newcomers))
        self.roster.replace(backends)
        for backend in self._watching.keys() - set(backends):
            self._watching.pop(backend).cancel()
        for watch in newcomers:
            self._watching[watch.backend] = asyncio.create_task(watch.run())

    async def close(self) -> None:
        for backend, task in self._watching.items():
            backend.pool.retire()
            task.cancel()
        await asyncio.gather(*self._watching.values(), return_exceptions=True)
        await self._session.close()

    def publish_soon(self) -> None:
        if self._publishing is None:
            self._publishing = asyncio.get_running_loop().call_later(_PUBLISH_DELAY, self._publish)

    async def fetch(self, backend: Backend, path: str) -> _Page:
        address = backend.target.address
        try:
            async with self._session.get(
                address.url + path,
                headers={"Host": address.host_header},
                server_hostname=address.server_name if address.tls else None,
                allow_redirects=False,  # they would lead the proxy, and its key, elsewhere
            ) as reply:
                body = bytearray()
                async for piece in reply.content.iter_any():
                    body += piece
                    if len(body) > _MAX_PAGE_BYTES:
                        return _Page()
                return _Page(reply.status, bytes(body))
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            await self.probe(backend)
        except (aiohttp.ClientError, OSError):
            pass
        return _Page()

    async def probe(self, backend: Backend) -> bool:
        """Whether it takes a connection, made just as for a request."""
        try:
            upstream = await backend.pool.connect()
        except OSError as error:
            if is_unreachable(error):
                self.roster.mark_down(backend, str(error) or "timed out")
            return False
        upstream.release()
        return True

    def _publish(self) -> None:
        self._publishing = None
        self.roster.publish()

    def _backend_for(self, target: Target) -> Backend:
        backend = self.roster.backends.get(target.name)
        if backend is None or backend.target.address != target.address:
            return Backend(target, self._tls)
        if backend.target != target:
            backend.observe(target, backend.gauges)
        return backend


class _Watch:
    """The schedule of one backend's scrapes."""

    def __init__(self, backend: Backend, monitor: Monitor) -> None:
        self.backend = backend
        self._monitor = monitor
        self._looks = 0
        self._models_due = True
        self._key_refused = False
        self._metrics_path = "/metrics"
        self._metrics_absent = False
        self._scraped_at = 0.0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._monitor.interval)
            await self.look()

    async def look(self) -> None:
        if self.backend.health.down:
            if await self._monitor.probe(self.backend):
                await self._learn_models()  # it may have come back with others
                self._monitor.roster.mark_up(self.backend)
            return
        seldom = self._looks % _MODELS_EVERY == 0
        self._looks += 1
        jobs = []
        if seldom or self._models_due:
            jobs.append(self._learn_models())
        if seldom or not self._metrics_absent:
            jobs.append(self._scrape())
        await asyncio.gather(*jobs)

    async def _learn_models(self) -> None:
        page = await self._monitor.fetch(self.backend, "/v1/models")
        # While it loads its model, llama.cpp answers 503.
        self._models_due = page.status != 200 and page.status not in _ABSENT
        if page.status == 200 and (cards := read_models(page.body)) is not None:
            self._monitor.roster.set_models(self.backend, cards)
        elif page.status in (401, 403) and not self._key_refused:
            self._key_refused = True
            log.warning("%s wants a key to list its models; see --endpoint-key", self.backend.name)

    async def _scrape(self) -> None:
        backend, now = self.backend, asyncio.get_running_loop().time
        page = await self._monitor.fetch(backend, self._metrics_path)
        if page.status in (307, 308):
            # Some versions of vLLM and SGLang mount the page as a folder.
            self._metrics_path = "/metrics/" if self._metrics_path == "/metrics" else "/metrics"
        self._metrics_absent = page.status in _ABSENT
        if page.status == 200:
            self._scraped_at = now()
            backend.observe(backend.target, read_gauges(page.body))
            self._monitor.publish_soon()
        elif self._metrics_absent or now() - self._scraped_at > _STALE_AFTER:
            # Old load would mislead. The cache's size still holds.
            unknown = Gauges(cache_tokens=backend.gauges.cache_tokens)
            if backend.gauges != unknown:
                backend.observe(backend.target, unknown)
                self._monitor.publish_soon()
