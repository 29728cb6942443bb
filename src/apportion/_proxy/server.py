"""The proxy as a whole: its parts joined, started, drained and stopped."""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from ipaddress import ip_address
from pathlib import Path

from aiohttp import web

from apportion._files import read_documents
from apportion._model.errors import InputError
from apportion._proxy.admin import admin_app
from apportion._proxy.backends.backend_set import BackendSet
from apportion._proxy.backends.discovery import EndpointDiscovery
from apportion._proxy.backends.monitor import Monitor
from apportion._proxy.backends.pages import PageFetcher
from apportion._proxy.budget import MemoryBudget
from apportion._proxy.client import ClientConnection
from apportion._proxy.director import Director
from apportion._proxy.dispatch import Dispatcher
from apportion._proxy.paths import AllowList
from apportion._proxy.settings import Listener, ProxySettings
from apportion._route.picker import Picker

log = logging.getLogger(__name__)

_TICK = 0.25
_DISCOVERY_EVERY = 2  # scrape intervals


class Proxy:
    listening: Listener  # with the real port, if port 0 was asked for
    admin_listening: Listener | None = None
    metrics_listening: Listener | None = None
    _server: asyncio.Server
    _dispatcher: Dispatcher

    def __init__(self, settings: ProxySettings) -> None:
        """Raises InputError. Call it with the event loop running."""
        self._settings = settings
        self._tls = _tls_context(settings.ca_file)
        self._discovery = EndpointDiscovery(settings)
        self._backends = BackendSet(_picker(settings.config))
        self._director = Director(self._backends, asyncio.get_running_loop().time)
        self._allowed = AllowList(settings.allowed_paths)
        self.budget = MemoryBudget(settings.limits.max_held_bytes, settings.limits.max_body_bytes)
        self._connections: set[ClientConnection] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Listens once the endpoints have been asked for their models. Leaving aborts all."""
        settings = self._settings
        async with AsyncExitStack() as stack:
            fetcher = PageFetcher(self._tls)
            stack.push_async_callback(fetcher.close)
            self._dispatcher = Dispatcher(self._director, fetcher, self._allowed)
            monitor = Monitor(self._backends, fetcher, settings)
            stack.push_async_callback(monitor.close)
            await monitor.follow(await self._discovery.specs())
            if listener := settings.admin_listen:
                self.admin_listening = await self._listen_for_metrics(listener, stack, admin=True)
            if other := settings.metrics_listen:
                self.metrics_listening = await self._listen_for_metrics(other, stack, admin=False)
            await self._listen_for_clients(settings.listen)
            stack.callback(self._abort_connections)
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(job) for job in (self._tick(), self._discover(monitor))]
                yield
                for task in tasks:
                    task.cancel()

    async def drain(self) -> None:
        """Take no new connections, and wait for the requests under way, up to the timeout."""
        log.info("draining; a second signal stops at once")
        self._server.close()
        self._dispatcher.draining = True
        for connection in self._connections:
            connection.drain()
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._settings.limits.drain_timeout
        while True:
            await asyncio.sleep(0.05)  # also lets in those that were just accepted
            if not self._connections or clock() >= deadline:
                return

    async def _listen_for_clients(self, listener: Listener) -> None:
        limits, loop = self._settings.limits, asyncio.get_running_loop()
        accept = partial(ClientConnection, self._dispatcher, limits, self.budget, self._connections)
        with _binding(listener, "--listen"):
            self._server = await loop.create_server(
                accept, listener.host, listener.port, backlog=4096
            )
        self.listening = Listener(listener.host, self._server.sockets[0].getsockname()[1])
        log.info("listening on http://%s", self.listening)

    async def _listen_for_metrics(
        self, listener: Listener, stack: AsyncExitStack, *, admin: bool
    ) -> Listener:
        """Serve until the stack closes. Returns the listener with its real port."""
        with _binding(listener, "--admin-listen" if admin else "--metrics-listen"):
            # Not the peer's address: behind a mesh's sidecar, every peer is on loopback.
            private = admin and await _is_loopback(listener.host)
            app = admin_app(self._director, self._settings.limits.max_body_bytes, private=private)
            runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, listener.host, listener.port).start()
        listening = Listener(listener.host, runner.addresses[0][1])
        log.info("metrics%s on http://%s", " and scores" if private else "", listening)
        if admin and not private:
            log.warning("--admin-listen is not on loopback, so it serves only /metrics")
        return listening

    async def _tick(self) -> None:
        """One clock for every timeout, so that a request sets no timer of its own."""
        limits = self._settings.limits
        seconds = min(_TICK, limits.idle_timeout / 4, limits.reply_timeout / 4)
        while True:
            await asyncio.sleep(seconds)
            self._backends.tick(seconds)
            for connection in list(self._connections):
                connection.tick(seconds)

    async def _discover(self, monitor: Monitor) -> None:
        followed = [backend.spec for backend in self._backends.by_name.values()]
        while True:
            await asyncio.sleep(_DISCOVERY_EVERY * self._settings.scrape_interval)
            specs = await self._discovery.specs()
            if specs != followed:
                await monitor.follow(specs)
                followed = specs

    def _abort_connections(self) -> None:
        self._server.close()
        for connection in list(self._connections):
            connection.abort()


async def _is_loopback(host: str) -> bool:
    records = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return all(ip_address(record[4][0]).is_loopback for record in records)


@contextmanager
def _binding(listener: Listener, option: str) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        why = os.strerror(number) if number > 0 else "no such host"
        raise InputError(f"cannot listen on {listener}: {why}", field=option) from None


def _tls_context(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        why = "holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(why or "cannot be read", file=str(ca_file)) from None


def _picker(config: Path | None) -> Picker:
    if config is None:
        return Picker.from_config(None)
    documents = read_documents(config)
    if len(documents) > 1:
        documents = [each for each in documents if each.value.get("kind") == "EndpointPickerConfig"]
    if len(documents) != 1:
        problem = f"expected one EndpointPickerConfig, found {len(documents)}"
        raise InputError(problem, file=str(config))
    try:
        return Picker.from_config(documents[0].value)
    except InputError as error:
        error.file, error.line = documents[0].file, documents[0].line_of(error.field)
        raise
