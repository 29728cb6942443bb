"""The gRPC services, ext-proc and health, and the listener that serves them."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.protocol import H2Protocol
from grpclib.server import Server, Stream
from hyperframe.frame import GoAwayFrame

from apportion._proxy.budget import MemoryBudget
from apportion._proxy.director import Director
from apportion._proxy.ext_proc import messages
from apportion._proxy.ext_proc.messages import HealthCheckRequest, HealthCheckResponse
from apportion._proxy.ext_proc.processing import Processing
from apportion._proxy.settings import Listener

_EXT_PROC = "envoy.service.ext_proc.v3.ExternalProcessor"
_READINESS = ("", "readiness", "inference-extension", _EXT_PROC)
_WATCH_SECONDS = 0.1

# It would log each request whose client leaves.
logging.getLogger("grpclib.server").setLevel(logging.WARNING)


class ExternalProcessor:
    def __init__(self, director: Director, budget: MemoryBudget, max_body_bytes: int) -> None:
        self.streams = 0
        self._director, self._budget, self._max_body_bytes = director, budget, max_body_bytes

    def __mapping__(self) -> dict[str, Handler]:
        types = (messages.ProcessingRequest, messages.ProcessingResponse)
        return {f"/{_EXT_PROC}/Process": Handler(self._process, Cardinality.STREAM_STREAM, *types)}

    async def _process(self, stream: Stream[Any, Any]) -> None:
        self.streams += 1
        try:
            await Processing(stream, self._director, self._budget, self._max_body_bytes).run()
        finally:
            self.streams -= 1


class HealthService:
    def __init__(self, is_ready: Callable[[], bool]) -> None:
        self._is_ready = is_ready

    def __mapping__(self) -> dict[str, Handler]:
        types = (HealthCheckRequest, HealthCheckResponse)
        return {
            "/grpc.health.v1.Health/Check": Handler(self._check, Cardinality.UNARY_UNARY, *types),
            "/grpc.health.v1.Health/Watch": Handler(self._watch, Cardinality.UNARY_STREAM, *types),
        }

    def _status(self, request: Any) -> int:
        service = request.service if request else ""
        if service in _READINESS:
            return messages.SERVING if self._is_ready() else messages.NOT_SERVING
        return messages.SERVING if service == "liveness" else messages.SERVICE_UNKNOWN

    async def _check(self, stream: Stream[Any, Any]) -> None:
        status = self._status(await stream.recv_message())
        if status == messages.SERVICE_UNKNOWN:
            raise GRPCError(Status.NOT_FOUND, "ask for liveness or readiness")
        await stream.send_message(HealthCheckResponse(status=status))

    async def _watch(self, stream: Stream[Any, Any]) -> None:
        request, told = await stream.recv_message(), None
        while True:
            if (status := self._status(request)) != told:
                await stream.send_message(HealthCheckResponse(status=status))
                told = status
            await asyncio.sleep(_WATCH_SECONDS)


class GrpcServer(Server):
    """grpclib's server can only cancel its streams. This one can let them end."""

    def __init__(self, *services: ExternalProcessor | HealthService) -> None:
        super().__init__(services)
        self._protocols = WeakSet[H2Protocol]()

    async def listen(self, listener: Listener, tls: ssl.SSLContext | None) -> Listener:
        """Returns the listener with its real port. Raises OSError."""
        await self.start(listener.host, listener.port, backlog=socket.SOMAXCONN, ssl=tls)
        listening: Any = self._server
        return Listener(listener.host, listening.sockets[0].getsockname()[1])

    def drain(self) -> None:
        """Take no new connections, and have Envoy open its new streams on another."""
        if self._server is not None:
            self._server.close()
        go_away = GoAwayFrame(last_stream_id=2**31 - 1).serialize()
        for protocol in self._protocols:
            connection = getattr(protocol, "connection", None)  # none before the TLS handshake
            if connection is not None and not connection.is_closing():
                connection._transport.write(go_away)  # noqa: SLF001

    async def stop(self) -> None:
        if self._server is not None:
            self.close()
            for protocol in list(self._protocols):
                if hasattr(protocol, "connection"):
                    protocol.connection.close()
            await self.wait_closed()

    def _protocol_factory(self) -> H2Protocol:
        protocol = super()._protocol_factory()
        self._protocols.add(protocol)
        return protocol
