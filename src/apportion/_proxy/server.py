"""The router as a whole: its parts joined, started, drained and stopped."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from ipaddress import ip_address
from pathlib import Path

from msgspec.structs import replace

from apportion._model.errors import InputError
from apportion._proxy.access_log import AccessLog
from apportion._proxy.backends.backend_set import BackendSet
from apportion._proxy.backends.discovery import EndpointDiscovery
from apportion._proxy.backends.monitor import Monitor
from apportion._proxy.backends.pages import PageFetcher
from apportion._proxy.budget import MemoryBudget
from apportion._proxy.director import Director
from apportion._proxy.dispatch import Dispatcher
from apportion._proxy.listeners import ClientListener, GatewayListener, listen_for_operators
from apportion._proxy.live_config import LiveConfig, read_config_file
from apportion._proxy.paths import AllowList
from apportion._proxy.settings import EndpointSpec, Listener, ProxySettings
from apportion._route.picker import Picker
from apportion._route.plugins.sources import FileDiscovery

log = logging.getLogger(__name__)

_TICK = 0.25
_REREAD_EVERY = 2  # scrape intervals


class Proxy:
    clients: ClientListener | None = None
    gateway: GatewayListener | None = None
    admin_listening: Listener | None = None
    metrics_listening: Listener | None = None

    def __init__(self, settings: ProxySettings) -> None:
        """Raises InputError. Call it with the event loop running."""
        config = read_config_file(settings.config) if settings.config else None
        picker = Picker.from_config(config)
        self._tls = _tls_context(settings.ca_file)
        self._allowed = AllowList(settings.allowed_paths)
        self._settings = _with_endpoints(settings, picker)
        self._discovery = EndpointDiscovery(self._settings)
        self._followed: list[EndpointSpec] = []
        self._synced = False
        self._following = asyncio.Lock()
        self._backends = BackendSet(picker)
        access_log = AccessLog(settings.access_log) if settings.access_log else None
        self._director = Director(self._backends, settings, access_log)
        served = () if self._settings is settings else (FileDiscovery,)
        self._config = LiveConfig(settings.config, config, self._director, *served)
        self.budget = MemoryBudget(settings.limits.max_held_bytes, settings.limits.max_body_bytes)
        if settings.ext_proc:
            self.gateway = GatewayListener(
                settings.ext_proc,
                self._director,
                settings.limits,
                self.budget,
                lambda: self._synced,
            )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Listens once the endpoints have been asked for their models. Leaving aborts all."""
        async with AsyncExitStack() as stack:
            fetcher = PageFetcher(self._tls)
            stack.push_async_callback(fetcher.close)
            monitor = Monitor(self._backends, fetcher, self._settings)
            stack.push_async_callback(monitor.close)
            stack.push_async_callback(self._config.close)
            self._config.start()
            if self._discovery.pool is not None:
                await stack.enter_async_context(self._discovery.pool.following())
            await self._discovery.refresh()
            await self._follow(monitor)
            if self._director.access_log is not None:
                await stack.enter_async_context(self._director.access_log.writing())
            await self._listen(fetcher, stack)
            async with asyncio.TaskGroup() as group:
                jobs = (self._tick(), self._reread(), self._discover(monitor), self._watch(monitor))
                tasks = [group.create_task(job) for job in jobs]
                yield
                for task in tasks:
                    task.cancel()

    async def drain(self) -> None:
        """Take no new connections, and wait for the requests under way, up to the timeout."""
        log.info("draining; a second signal stops at once")
        listeners = [each for each in (self.clients, self.gateway) if each is not None]
        for listener in listeners:
            listener.drain()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.limits.drain_timeout):
                await asyncio.sleep(0.05)  # lets in those that were just accepted
                while any(listener.busy for listener in listeners):
                    await asyncio.sleep(0.05)

    async def _listen(self, fetcher: PageFetcher, stack: AsyncExitStack) -> None:
        settings, director = self._settings, self._director
        if listener := settings.admin_listen:
            self.admin_listening = await listen_for_operators(
                listener, director, settings.limits, stack, admin=True
            )
        if listener := settings.metrics_listen:
            self.metrics_listening = await listen_for_operators(
                listener, director, settings.limits, stack, admin=False
            )
        if self.gateway is not None:
            await self.gateway.listen(stack)
        if settings.listen:
            dispatcher = Dispatcher(director, fetcher, self._allowed)
            self.clients = ClientListener(dispatcher, settings.limits, self.budget)
            await self.clients.listen(settings.listen, stack)

    async def _tick(self) -> None:
        """One clock for every timeout, so that a request sets no timer of its own."""
        limits = self._settings.limits
        seconds = min(_TICK, limits.idle_timeout / 4, limits.reply_timeout / 4)
        while True:
            await asyncio.sleep(seconds)
            self._backends.tick(seconds)
            self._director.trim_recent()
            if self.clients is not None:
                self.clients.tick(seconds)

    async def _reread(self) -> None:
        while True:
            await asyncio.sleep(_REREAD_EVERY * self._settings.scrape_interval)
            await self._config.reread()
            if self.gateway is not None:
                await self.gateway.reread_certificate()

    async def _discover(self, monitor: Monitor) -> None:
        while True:
            await asyncio.sleep(_REREAD_EVERY * self._settings.scrape_interval)
            await self._discovery.refresh()
            await self._follow(monitor)

    async def _watch(self, monitor: Monitor) -> None:
        while (pool := self._discovery.pool) is not None:
            await pool.changed.wait()
            pool.changed.clear()
            await self._follow(monitor)

    async def _follow(self, monitor: Monitor) -> None:
        async with self._following:
            pool, specs = self._discovery.pool, self._discovery.specs()
            synced = pool is None or pool.synced
            if pool is not None:
                self._director.priorities = {**self._settings.objectives, **pool.priorities()}
            if specs != self._followed:
                if self.gateway is not None:
                    _warn_of_names([each for each in specs if each not in self._followed])
                await monitor.follow(specs)
                self._config.follow_backends()
            self._followed, self._synced = specs, synced


def _with_endpoints(settings: ProxySettings, picker: Picker) -> ProxySettings:
    """A config's `file-discovery` names the endpoints only if the options do not."""
    if settings.endpoints or settings.endpoints_file or settings.dns or settings.pool:
        return settings
    for discovery in picker.config.plugins_of(FileDiscovery):
        return replace(settings, endpoints_file=Path(discovery.path))
    raise InputError("name the model servers with --endpoint, --endpoints-file, --dns or --pool")


def _warn_of_names(specs: list[EndpointSpec]) -> None:
    for spec in specs:
        try:
            ip_address(spec.address.host)
        except ValueError:
            log.warning("a gateway needs an IP address, so give %s with --dns", spec.address.url)


def _tls_context(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        why = "holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(why or "cannot be read", file=str(ca_file)) from None
