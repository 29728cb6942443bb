"""Connections to one model server, and the pool that keeps them between requests."""

import asyncio
import errno
import socket
import ssl
from collections import deque
from typing import Protocol, cast

from msgspec.structs import replace

from apportion._proxy.http.replies import BadReply, LastReply, ReplyReader
from apportion._proxy.http.requests import HttpRequest
from apportion._proxy.settings import Address

CONNECT_TIMEOUT = 3.0
# vLLM, SGLang and llama.cpp close a connection that is idle for 5 s. Ours close first.
_IDLE_TIMEOUT = 4.0
# A host that vanishes sends no reset, and a healthy one may be silent for minutes.
_TCP_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_OUR_SHORTAGES = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM})


def is_unreachable(error: OSError) -> bool:
    """Whether a failure to connect says anything about the backend."""
    return error.errno not in _OUR_SHORTAGES


class Receiver(Protocol):
    def reply_grew(self, reply: ReplyReader) -> None: ...

    def reply_invalid(self, why: str) -> None: ...

    def connection_ended(self, stale: bool) -> None:
        """`stale`: it came from the pool and gave no byte, so it may only have timed out."""


class Upstream(asyncio.Protocol):
    """Carries one request at a time. Its receiver is not called after `release`."""

    transport: asyncio.Transport

    def __init__(self, pool: "ConnectionPool") -> None:
        self.quiet = 0.0  # seconds without traffic, as counted by whoever holds it
        self._pool = pool
        self._reply = ReplyReader(pool.last_reply)
        self._receiver: Receiver | None = None
        self._reused = False
        self._paused = False

    def send(self, request: HttpRequest, added_lines: bytes, receiver: Receiver) -> None:
        pool, self.quiet, self._receiver = self._pool, 0.0, receiver
        self._reply.expect_reply(request.method)
        head = request.head_for(pool.base_path, pool.host_header, added_lines)
        self.transport.writelines((head, request.body))

    def set_paused(self, paused: bool) -> None:
        if paused != self._paused and not self.transport.is_closing():
            self._paused = paused
            (self.transport.pause_reading if paused else self.transport.resume_reading)()

    def release(self) -> None:
        """Return to the pool if both messages are whole. Otherwise close, to cancel the work."""
        self._receiver = None
        reply = self._reply
        pool, transport = self._pool, self.transport
        whole = reply.complete and not transport.get_write_buffer_size()
        if whole and reply.reusable and not pool.retired:
            reply.body.clear()
            self._reused = True
            if self._paused:
                self.set_paused(False)
            pool.idle.append(self)
        else:
            transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        connection = transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _TCP_KEEPALIVE.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def data_received(self, data: bytes) -> None:
        receiver = self._receiver
        if receiver is None:
            self.transport.abort()  # it would be taken for the next request's reply
            return
        self.quiet = 0.0
        try:
            self._reply.feed(data)
        except BadReply as error:
            receiver.reply_invalid(str(error))
        else:
            receiver.reply_grew(self._reply)

    def eof_received(self) -> None:
        reply = self._reply
        if self._receiver is not None and reply.head is not None and reply.ends_at_close:
            reply.complete, reply.reusable = True, False
            self._receiver.reply_grew(reply)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._receiver is not None:
            self._receiver.connection_ended(self._reused and self._reply.awaited)


class ConnectionPool:
    def __init__(self, address: Address, tls: ssl.SSLContext | None) -> None:
        self.base_path = address.base_path.encode()
        self.host_header = address.host_header.encode()
        self.last_reply = LastReply()
        self._address = address
        self._tls = tls if address.tls else None
        self.idle: deque[Upstream] = deque()  # oldest first
        self.retired = False
        self._other_ports: dict[int, ConnectionPool] = {}

    def at_port(self, port: int) -> "ConnectionPool":
        """The pool for a port of the same host, or this one for port 0."""
        if not port or port == self._address.port:
            return self
        if port not in self._other_ports:
            address = replace(self._address, port=port)
            self._other_ports[port] = ConnectionPool(address, self._tls)
        return self._other_ports[port]

    def take(self) -> Upstream | None:
        """The idle connection that is least likely to be stale."""
        while self.idle:
            upstream = self.idle.pop()
            if not upstream.transport.is_closing():
                return upstream
        return None

    async def connect(self) -> Upstream:
        """A new connection, or OSError."""
        address = self._address
        async with asyncio.timeout(CONNECT_TIMEOUT):
            _, upstream = await asyncio.get_running_loop().create_connection(
                lambda: Upstream(self),
                address.host,
                address.port,
                ssl=self._tls,
                server_hostname=address.server_name if self._tls else None,
            )
        return upstream

    def tick(self, seconds: float) -> None:
        for other in self._other_ports.values():
            other.tick(seconds)
        for upstream in self.idle:
            upstream.quiet += seconds
        while self.idle and self.idle[0].quiet > _IDLE_TIMEOUT:
            self.idle.popleft().transport.abort()

    def retire(self) -> None:
        """Close the idle connections now, and the busy ones as their replies end."""
        self.retired = True
        for other in self._other_ports.values():
            other.retire()
        while self.idle:
            self.idle.pop().transport.abort()
