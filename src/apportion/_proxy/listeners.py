"""The sockets that the router serves on: for clients, for a gateway and for operators."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from ipaddress import ip_address

from aiohttp import web

from apportion._model.errors import InputError
from apportion._proxy.admin import admin_app
from apportion._proxy.budget import MemoryBudget
from apportion._proxy.client import ClientConnection
from apportion._proxy.director import Director
from apportion._proxy.dispatch import Dispatcher
from apportion._proxy.settings import ExtProcSettings, Listener, ProxyLimits

log = logging.getLogger(__name__)


class ClientListener:
    listening: Listener  # with the real port, if port 0 was asked for
    _server: asyncio.Server

    def __init__(self, dispatcher: Dispatcher, limits: ProxyLimits, budget: MemoryBudget) -> None:
        self._dispatcher = dispatcher
        self._connections: set[ClientConnection] = set()
        self._accept = partial(ClientConnection, dispatcher, limits, budget, self._connections)

    @property
    def busy(self) -> bool:
        return bool(self._connections)

    async def listen(self, listener: Listener, stack: AsyncExitStack) -> None:
        """Serve until the stack closes, which aborts all."""
        with _binding(listener, "--listen"):
            self._server = await asyncio.get_running_loop().create_server(
                self._accept, listener.host, listener.port, backlog=4096
            )
        stack.callback(self._abort)
        self.listening = Listener(listener.host, self._server.sockets[0].getsockname()[1])
        log.info("listening on http://%s", self.listening)

    def tick(self, seconds: float) -> None:
        for connection in list(self._connections):
            connection.tick(seconds)

    def drain(self) -> None:
        self._server.close()
        self._dispatcher.draining = True
        for connection in self._connections:
            connection.drain()

    def _abort(self) -> None:
        self._server.close()
        for connection in list(self._connections):
            connection.abort()


class GatewayListener:
    listening: Listener
    health_listening: Listener | None = None

    def __init__(
        self,
        settings: ExtProcSettings,
        director: Director,
        limits: ProxyLimits,
        budget: MemoryBudget,
        is_synced: Callable[[], bool],
    ) -> None:
        """Raises InputError."""
        from apportion._proxy.ext_proc.certificate import Certificate
        from apportion._proxy.ext_proc.service import ExternalProcessor, GrpcServer, HealthService

        self._settings = settings
        self._draining = False
        self._warned = ""
        self._certificate = Certificate(settings.certificate) if settings.tls else None
        self._processor = ExternalProcessor(director, budget, limits.max_body_bytes)
        health = HealthService(lambda: is_synced() and not self._draining)
        self._server, self._health_server = GrpcServer(self._processor, health), GrpcServer(health)

    @property
    def busy(self) -> bool:
        return self._processor.streams > 0

    async def listen(self, stack: AsyncExitStack) -> None:
        """Serve until the stack closes, which aborts all."""
        stack.push_async_callback(self._health_server.stop)
        stack.push_async_callback(self._server.stop)
        if listener := self._settings.health_listen:
            with _binding(listener, "--health-listen"):
                self.health_listening = await self._health_server.listen(listener, None)
            log.info("gRPC health on %s", self.health_listening)
        tls = self._certificate.context if self._certificate else None
        with _binding(self._settings.listen, "--ext-proc"):
            self.listening = await self._server.listen(self._settings.listen, tls)
        log.info("ext-proc listening on %s, %s TLS", self.listening, "with" if tls else "without")

    async def reread_certificate(self) -> None:
        try:
            if self._certificate is not None and self._settings.certificate:
                await asyncio.to_thread(self._certificate.reload)
            self._warned = ""
        except InputError as error:
            if str(error) != self._warned:
                log.warning("%s; keeping the last certificate", error)
            self._warned = str(error)

    def drain(self) -> None:
        self._draining = True
        self._server.drain()


async def listen_for_operators(
    listener: Listener, director: Director, limits: ProxyLimits, stack: AsyncExitStack, admin: bool
) -> Listener:
    """Serve until the stack closes. Returns the listener with its real port."""
    with _binding(listener, "--admin-listen" if admin else "--metrics-listen"):
        # Not the peer's address: behind a mesh's sidecar, every peer is on loopback.
        private = admin and await _is_loopback(listener.host)
        app = admin_app(director, limits.max_body_bytes, private=private)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, listener.host, listener.port).start()
    listening = Listener(listener.host, runner.addresses[0][1])
    log.info("metrics%s on http://%s", " and scores" if private else "", listening)
    if admin and not private:
        log.warning("--admin-listen is not on loopback, so it serves only /metrics")
    return listening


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
