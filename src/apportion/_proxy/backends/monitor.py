"""Polls the backends: their models, their load, and whether they take connections."""

import asyncio
import logging
from collections.abc import Awaitable, Iterable

from apportion._proxy.backends.backend import Backend
from apportion._proxy.backends.backend_set import BackendSet
from apportion._proxy.backends.endpoint_metrics import EndpointMetrics, read_endpoint_metrics
from apportion._proxy.backends.model_cards import read_models
from apportion._proxy.backends.pages import KEY_REFUSED, PAGE_ABSENT, FetchedPage, PageFetcher
from apportion._proxy.backends.upstream import is_unreachable
from apportion._proxy.settings import EndpointSpec, ProxySettings

log = logging.getLogger(__name__)

# In scrapes. A page that is absent is asked for as seldom as the models, to spare the server's log.
_MODELS_EVERY = 10
_STALE_AFTER = 5.0
# Scrapes that end this close together reach the picker as one update.
_PUBLISH_DELAY = 0.01
_ABSENT = KEY_REFUSED | PAGE_ABSENT


class Monitor:
    def __init__(self, backends: BackendSet, fetcher: PageFetcher, settings: ProxySettings) -> None:
        self.backends = backends
        self.interval = settings.scrape_interval
        key = settings.endpoint_key
        self.credentials = {"Authorization": f"Bearer {key}"} if key else {}
        self._fetcher = fetcher
        self._polling: dict[Backend, asyncio.Task[None]] = {}
        self._publishing: asyncio.TimerHandle | None = None

    async def follow(self, specs: Iterable[EndpointSpec]) -> None:
        """Make these the backend set. A new backend is first asked for its models."""
        backends = [self._backend_for(spec) for spec in specs]
        added = [_Poller(each, self) for each in backends if each not in self._polling]
        await asyncio.gather(*(poller.first_poll() for poller in added))
        self.backends.replace(backends)
        for backend in self._polling.keys() - set(backends):
            self._polling.pop(backend).cancel()
        for poller in added:
            self._polling[poller.backend] = asyncio.create_task(poller.run())

    async def close(self) -> None:
        for backend, task in self._polling.items():
            backend.pool.retire()
            task.cancel()
        await asyncio.gather(*self._polling.values(), return_exceptions=True)

    def publish_soon(self) -> None:
        if self._publishing is None:
            self._publishing = asyncio.get_running_loop().call_later(_PUBLISH_DELAY, self._publish)

    async def fetch(self, backend: Backend, path: str) -> FetchedPage:
        """Get one of the backend's pages, and track how long it has not answered."""
        health = backend.health
        if health.unanswered_for is None:
            health.unanswered_for = 0.0
        page = await self._fetcher.get(backend.spec.address, path, self.credentials)
        if page.status:
            health.unanswered_for = None
        elif not page.connected:
            await self._probe(backend)
        return page

    async def _probe(self, backend: Backend) -> None:
        """Mark it down unless it takes a connection, made just as for a request."""
        try:
            (await backend.pool.connect()).release()
        except OSError as error:
            if not isinstance(error, TimeoutError):
                # Not a hang: a server that shuts down stops listening, but finishes its replies.
                backend.health.unanswered_for = None
            if is_unreachable(error):
                self.backends.mark_down(backend, str(error) or "timed out")

    def _publish(self) -> None:
        self._publishing = None
        self.backends.publish()

    def _backend_for(self, spec: EndpointSpec) -> Backend:
        backend = self.backends.by_name.get(spec.name)
        if backend is None or backend.spec.address != spec.address:
            return Backend(spec, self._fetcher.tls)
        if backend.spec != spec:
            backend.observe(spec, backend.metrics)
        return backend


class _Poller:
    """The schedule of one backend's scrapes."""

    def __init__(self, backend: Backend, monitor: Monitor) -> None:
        self.backend = backend
        self._monitor = monitor
        self._polls = 0
        self._models_due = True
        self._key_refused = False
        self._metrics_path = "/metrics"
        self._metrics_absent = False
        self._scraped_at = 0.0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._monitor.interval)
            await self.poll()

    async def first_poll(self) -> None:
        models, metrics = await asyncio.gather(self._learn_models(), self._scrape())
        if not _can_serve(models or metrics):
            why = "it answers 503" if models or metrics else "it does not answer"
            self._monitor.backends.mark_down(self.backend, why)

    async def poll(self) -> None:
        health = self.backend.health
        if health.down:
            status = await self._learn_models()  # it may have come back with others
            if not status and health.unanswered_for is not None:
                status = await self._scrape()
            if _can_serve(status):
                self._monitor.backends.mark_up(self.backend)
            return
        self._polls += 1
        both = self._polls % _MODELS_EVERY == 0 or health.unanswered_for is not None
        jobs: list[Awaitable[int]] = []
        if both or self._models_due:
            jobs.append(self._learn_models())
        if both or not self._metrics_absent:
            jobs.append(self._scrape())
        await asyncio.gather(*jobs)

    async def _learn_models(self) -> int:
        """Update the backend's models. Returns the page's status."""
        backend = self.backend
        page = await self._monitor.fetch(backend, "/v1/models")
        self._models_due = page.status != 200 and page.status not in _ABSENT
        if page.status == 200 and (cards := read_models(page.body)) is not None:
            backend.lists_without_key = not self._monitor.credentials
            self._monitor.backends.set_models(backend, cards)
        elif page.status in KEY_REFUSED:
            backend.lists_without_key = False
            if not self._key_refused:
                self._key_refused = True
                log.warning("%s wants a key to list its models; see --endpoint-key", backend)
        return page.status

    async def _scrape(self) -> int:
        """Update the backend's metrics. Returns the page's status."""
        backend, now = self.backend, asyncio.get_running_loop().time
        page = await self._monitor.fetch(backend, self._metrics_path)
        if page.status in (307, 308):
            # Some versions of vLLM and SGLang mount the page as a folder.
            self._metrics_path = "/metrics/" if self._metrics_path == "/metrics" else "/metrics"
        self._metrics_absent = page.status in _ABSENT
        if page.status == 200:
            self._scraped_at = now()
            backend.observe(backend.spec, read_endpoint_metrics(page.body))
            self._monitor.publish_soon()
        elif self._metrics_absent or now() - self._scraped_at > _STALE_AFTER:
            # Old load would mislead. The cache's size still holds.
            unknown = EndpointMetrics(cache_tokens=backend.metrics.cache_tokens)
            if backend.metrics != unknown:
                backend.observe(backend.spec, unknown)
                self._monitor.publish_soon()
        return page.status


def _can_serve(status: int) -> bool:
    """Whether a backend that is new or down may be sent requests, after a page with this status."""
    return status not in (0, 503)  # llama.cpp answers 503 while it loads its model
