"""A client's connection: its requests in order, its timeouts, and how it ends."""

import asyncio
import socket
import struct
import sys
from typing import cast

from apportion._proxy.budget import LARGE_BODY_BYTES, BudgetShare, MemoryBudget, overloaded
from apportion._proxy.dispatch import Dispatcher, PendingAnswer
from apportion._proxy.exchange import Exchange
from apportion._proxy.http.answers import CONTINUE, Answer, Refusal
from apportion._proxy.http.requests import HttpRequest, RequestReader, declared_length
from apportion._proxy.settings import ProxyLimits

if sys.platform == "linux":
    import fcntl
    import termios

# Reading goes on during a reply, to see the client leave, until this much is waiting its turn.
_MAX_PIPELINED_BYTES = 256 * 1024
# Closing with input unread sends a reset, which can destroy the last reply (RFC 9112 section 9.6).
_LINGER = 5.0
# While draining, a request may already be on its way to an idle connection.
_DRAINING_IDLE_TIMEOUT = 0.5
_PRESENCE_INTERVAL = 0.05
# Less than a connection costs in any case. A refused probe would have the proxy restarted.
_NEVER_SHED_BYTES = 2048
# In idle timeouts. TCP reports a reader's progress only in steps of 64 KiB or more.
_SLOW_READER_TIMEOUTS = 4
# Bytes a second that a large upload must keep up while others wait for its reservation.
_MIN_UPLOAD_RATE = 16 * 1024


class ClientConnection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(
        self,
        dispatcher: Dispatcher,
        limits: ProxyLimits,
        budget: MemoryBudget,
        connections: set["ClientConnection"],
    ) -> None:
        self.stalled = False
        self._dispatcher = dispatcher
        self._limits = limits
        self._budget = budget
        self._share = BudgetShare()
        self._held = 0  # its part of the budget, in bytes
        self._connections = connections
        self._reader = RequestReader(limits.max_header_bytes, limits.max_body_bytes)
        self._request: HttpRequest | None = None  # the one being answered
        self._exchange: Exchange | PendingAnswer | None = None
        self._quiet = 0.0  # seconds spent waiting for the client
        self._last_unsent = 0
        self._pipelined_bytes = 0
        self._reading_paused = False
        self._half_closed = False
        self._closing = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.host: str = (transport.get_extra_info("peername") or [""])[0]
        self._connections.add(self)

    def data_received(self, data: bytes) -> None:
        if self._closing:
            return
        reader, budget, size = self._reader, self._budget, len(data)
        if budget.waiting and self._share.reserved:
            self._quiet = max(self._quiet - size / _MIN_UPLOAD_RATE, 0.0)
        # A head gets one timeout in all, however it trickles in.
        elif self._quiet and not (self.stalled or reader.within_head):
            self._quiet = 0.0
        reader.feed(data)
        self._held += size
        budget.held += size
        if budget.held > budget.limit:
            self._shed()
        if self._request is None and not self.stalled:
            self._advance()
        else:
            self._pipelined_bytes += size
            if self._pipelined_bytes > _MAX_PIPELINED_BYTES:
                self._pause_reading()

    def eof_received(self) -> bool:
        """The client has left, or has only finished sending. Returns whether to stay open."""
        self._half_closed = True
        if self._exchange is None:
            return self.stalled and not self._closing
        if self._can_send_interim():
            asyncio.get_running_loop().call_later(_PRESENCE_INTERVAL, self._check_presence, True)
            return True
        self._abandon()
        return False

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self.stalled = False
        self._abandon()

    def pause_writing(self) -> None:
        self.stalled = True
        self._quiet = 0.0
        self._recount()
        if isinstance(self._exchange, Exchange):
            self._exchange.set_paused(True)

    def resume_writing(self) -> None:
        self.stalled = False
        self._quiet = 0.0
        self._recount()
        if isinstance(self._exchange, Exchange):
            self._exchange.set_paused(False)
        else:
            # Not from within the transport's own write.
            asyncio.get_running_loop().call_soon(self._advance)

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)

    def body_released(self) -> None:
        if self._share.wanted:
            self._budget.release(self._share)
        self._recount()

    def reply_ended(self) -> None:
        request, reader = self._request, self._reader
        more = reader.begun or reader.ready or reader.refusal or self._pipelined_bytes
        if more or self.stalled or self._half_closed or self._share.wanted:
            self._end_request()
            self._advance()
        elif request is None or not request.keep_alive:
            self._end_request()
        else:  # as usual, the client only waits, and holds nothing now
            self._request = self._exchange = None
            self._budget.held -= self._held
            self._held, self._quiet = 0, 0.0

    def reply_broke(self, reset: bool) -> None:
        """Close short of the reply's end. Where a close would mark its end, `reset` instead."""
        if reset and not self._transport.is_closing():
            no_linger = struct.pack("ii", 1, 0)
            self._socket().setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            self.abort()
        else:
            self._abandon()
            self._close()

    def answer(self, answer: Answer) -> None:
        self._send_answer(answer)
        self._advance()

    def abort(self) -> None:
        self._abandon()
        self._transport.abort()

    def drain(self) -> None:
        """Have a reply that has not begun announce that it is the last."""
        if self._request is not None:
            self._request.keep_alive = False

    def tick(self, seconds: float) -> None:
        if self._exchange is not None and not self.stalled:
            if isinstance(self._exchange, Exchange):
                self._exchange.tick(seconds, self._limits.reply_timeout)
        elif self._share in self._budget.waiting:
            self._quiet = 0.0
        elif self._quiet < self._timeout():
            self._quiet += seconds
        elif unsent := self._unsent_bytes():
            self._await_reader(unsent, seconds)
        elif self._closing:
            self.abort()
        elif self._reader.begun:
            self._send_answer(Refusal(408, "request_timeout", "The request took too long.").answer)
        else:
            self._closing = True
            self._transport.close()

    def _timeout(self) -> float:
        if not self._transport.get_write_buffer_size():
            if self._dispatcher.draining and not self._reader.begun:
                return _DRAINING_IDLE_TIMEOUT
            if self._closing:
                return _LINGER
        return self._limits.idle_timeout

    def _unsent_bytes(self) -> int:
        """What the client has yet to take. The kernel holds megabytes, and asks for more seldom."""
        unsent = self._transport.get_write_buffer_size()
        if sys.platform == "linux" and not self._transport.is_closing():
            queued = fcntl.ioctl(self._socket().fileno(), termios.TIOCOUTQ, bytes(4))
            unsent += int.from_bytes(queued, sys.byteorder)
        return unsent

    def _await_reader(self, unsent: int, seconds: float) -> None:
        if unsent != self._last_unsent:
            self._last_unsent, self._quiet = unsent, 0.0
        elif self._quiet < _SLOW_READER_TIMEOUTS * self._limits.idle_timeout:
            self._quiet += seconds
        else:
            self.abort()

    def _advance(self) -> None:
        """Answer requests in order, until one needs a backend or none is left."""
        while self._request is None and not self.stalled and not self._closing:
            if not self._reader.ready:
                self._await_request()
                return
            self._request = request = self._reader.ready.popleft()
            if self._share.reserved and self._share.reserved > len(request.body):
                self._budget.release(self._share, keep=len(request.body))
            if self._dispatcher.draining:
                request.keep_alive = False
            outcome = self._dispatcher.dispatch(request, self)
            if not isinstance(outcome, Answer):
                self._exchange = outcome
                return
            self._send_answer(outcome)

    def _await_request(self) -> None:
        reader = self._reader
        if reader.refusal is not None:
            self._send_answer(reader.refusal.answer)
        elif self._half_closed:
            self._close()
        elif reader.unfinished is None or self._may_read_body(reader.unfinished):
            self._resume_reading()
            if reader.expects_continue:
                reader.expects_continue = False
                self.write(CONTINUE)

    def _may_read_body(self, request: HttpRequest) -> bool:
        """False until a large body has its reservation. `_advance` is then called again."""
        share = self._share
        if not share.wanted:
            declared = declared_length(request.fields)
            if max(declared, len(request.body)) <= LARGE_BODY_BYTES:
                return True
            share.wanted = declared or self._limits.max_body_bytes
            self._pause_reading()
            call_soon = asyncio.get_running_loop().call_soon
            try:
                self._budget.enqueue(share, lambda: call_soon(self._advance))
            except Refusal as refusal:
                self._send_answer(refusal.answer)
        return share.reserved > 0

    def _shed(self) -> None:
        """Refuse this client's unanswered requests if the budget really is exceeded."""
        self._recount()  # the running count includes framing, which is not kept
        if self._budget.held > self._budget.limit and self._held > _NEVER_SHED_BYTES:
            self._reader.refuse(overloaded())
            self._recount()

    def _recount(self) -> None:
        """Set this connection's part of the budget to the bytes that it holds now."""
        reader, held = self._reader, 0
        if not self._closing and (reader.begun or reader.ready):
            held = reader.held_bytes
        if self._request is not None:
            held += self._request.size
        if self.stalled:
            held += self._transport.get_write_buffer_size()
        self._budget.held += held - self._held
        self._held = held

    def _pause_reading(self) -> None:
        if not self._reading_paused and not self._transport.is_closing():
            self._reading_paused = True
            self._transport.pause_reading()

    def _resume_reading(self) -> None:
        if self._reading_paused and not self._transport.is_closing():
            self._transport.resume_reading()
        self._reading_paused = False
        self._pipelined_bytes = 0

    def _send_answer(self, answer: Answer) -> None:
        if answer.error_code:
            self._dispatcher.director.metrics.refusals.labels(answer.error_code).inc()
        request = self._request
        if request is None:  # it could not be read
            self.write(answer.head(b"connection: close\r\n") + answer.body)
        else:
            body = b"" if request.method == b"HEAD" else answer.body
            self.write(answer.head(request.connection_line()) + body)
        self._end_request()

    def _end_request(self) -> None:
        request = self._request
        self._request = self._exchange = None
        self._quiet = 0.0
        if request is None or not request.keep_alive:
            self._reader.discard()
            self._close()
        self.body_released()

    def _abandon(self) -> None:
        self._closing = True
        if self._exchange is not None:
            self._exchange.cancel()
        self._request = self._exchange = None
        self._reader.discard()
        self.body_released()

    def _close(self) -> None:
        self._closing = True
        self._quiet = 0.0
        if self._half_closed:
            self._transport.close()
        elif not self._transport.is_closing():
            self._resume_reading()
            self._transport.write_eof()

    def _can_send_interim(self) -> bool:
        """Whether an interim reply may be sent now.

        A client that left and one that half-closed poll alike until they are written to, when the
        first resets. An interim reply is the only thing to write that does no harm.
        """
        exchange, request = self._exchange, self._request
        relaying = isinstance(exchange, Exchange) and exchange.relaying
        return bool(exchange and request and not (relaying or request.legacy))

    def _check_presence(self, ask: bool = False) -> None:
        if self._transport.is_closing():
            return
        # The transport no longer reads, so it would not notice the reset.
        if self._socket().getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.abort()
            return
        if ask and self._can_send_interim():
            self.write(CONTINUE)
        asyncio.get_running_loop().call_later(_PRESENCE_INTERVAL, self._check_presence)

    def _socket(self) -> socket.socket:
        return cast(socket.socket, self._transport.get_extra_info("socket"))
