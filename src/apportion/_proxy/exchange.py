"""Sends one request to a backend, or to several in turn, and relays the reply.

A reply's head is held until its body begins. Servers send the head of a stream at once, long
before the first token, and while the client has seen nothing another backend can take over.
"""

import asyncio
from typing import Protocol

from apportion._proxy.backends.backend import Backend
from apportion._proxy.backends.upstream import Upstream, is_unreachable
from apportion._proxy.director import Director, no_endpoint
from apportion._proxy.http.answers import Answer, Refusal
from apportion._proxy.http.fields import lines_of
from apportion._proxy.http.replies import ReplyHead, ReplyReader, ReplyWriter, whole_reply
from apportion._proxy.http.requests import HttpRequest
from apportion._proxy.records import Attempt
from apportion._proxy.request_body import RequestBody
from apportion._proxy.routed import RoutedRequest

# The request may be what makes servers fail, so only so many get it.
MAX_DELIVERIES = 3
# As with a 5xx, the fault may be the request's or the backend's.
_RETRIED = frozenset({401, 403, 404, 408, 429})
# What servers answer about a stored response that they lack.
_NOT_STORED = frozenset({400, 404})
# A client that leaves after this many seconds of silence has timed out, and will try again.
_CLIENT_TIMED_OUT = 2.0


class Downstream(Protocol):
    """The client's connection, as an exchange uses it."""

    stalled: bool  # it is not reading what was written
    host: str

    def write(self, data: bytes) -> None: ...

    def body_released(self) -> None: ...

    def reply_ended(self) -> None: ...

    def reply_broke(self, reset: bool) -> None: ...

    def answer(self, answer: Answer) -> None: ...


class Exchange(RoutedRequest):
    """Once begun, ends with `cancel`, or with one call to the client: ended, broke or answer.

    A failure counts against a backend only when another then serves the request, so that requests
    which fail everywhere eject nobody.
    """

    _attempt: Attempt  # None until `_start`, and nothing here uses it before
    _tried: tuple[Backend, ...] = ()
    _progress: float | None = None  # the backend's, at the last tick
    _connecting: asyncio.Task[None] | None = None

    def __init__(
        self, client: Downstream, http: HttpRequest, body: RequestBody, director: Director
    ) -> None:
        RoutedRequest.__init__(self, http, body, director)
        self._client = client
        self._failures: tuple[Attempt, ...] = ()
        self._deliveries = 0
        self._upstream: Upstream | None = None
        self._writer: ReplyWriter | None = None

    @property
    def relaying(self) -> bool:
        return self._writer is not None

    def cancel(self) -> None:
        """The client is gone. Safe to repeat."""
        if self._upstream is not None and self._writer is None:
            backend, waited = self._attempt.backend, self._director.clock() - self._attempt.made_at
            if min(waited, backend.health.since_reply) >= _CLIENT_TIMED_OUT:
                self._backends.failed(backend, self._client_id())
        self._disconnect()
        self.end("client_left")

    def set_paused(self, paused: bool) -> None:
        if self._upstream is not None:
            self._upstream.set_paused(paused)

    def tick(self, seconds: float, timeout: float) -> None:
        upstream = self._upstream
        if upstream is None:
            return
        attempt, backend = self._attempt, self._attempt.backend
        if self._writer is None and backend.health.hung:
            # One that failed the request earlier is likelier to answer than a hung one.
            if self._retry() or (self._tried and self._retry(forget_tried=True)):
                backend.failures["timeout"] += 1
                attempt.failure = "it hung"
                return
        elif self._writer is None and not self.streamed:
            # Such a reply is silent until it is whole. Time out only a stalled engine.
            progress = backend.metrics.progress
            if progress is None or progress != self._progress:
                upstream.quiet, self._progress = 0.0, progress
        if upstream.quiet < timeout:
            upstream.quiet += seconds
        else:
            why = f"sent nothing for {timeout:g} s"
            refusal = Refusal(504, "endpoint_timeout", f"The endpoint {why}.")
            self._fail("timeout", f"it {why}", refusal)

    def reply_grew(self, reply: ReplyReader) -> None:
        if reply.repeats and self._relay_at_once(reply):
            return
        writer = self._writer or self._begin_reply(reply)
        if writer is None:
            return
        piece = b"".join(reply.body)
        reply.body.clear()
        self._client.write(writer.frame(piece, reply.complete))
        self._observe(self._attempt, piece)
        if reply.complete:
            self._disconnect()
            self._complete(self._attempt)
            self._client.reply_ended()

    def reply_invalid(self, why: str) -> None:
        refusal = Refusal(502, "invalid_reply", "The endpoint's reply is not valid HTTP.")
        self._fail("invalid", f"its reply is not valid HTTP: {why}", refusal)

    def connection_ended(self, stale: bool) -> None:
        self._upstream = None
        if stale:
            self._connecting = asyncio.create_task(self._connect(again=True))
        else:
            self._fail("closed", "it closed the connection", no_endpoint())

    def _client_host(self) -> str:
        return self._client.host

    def _start(self, attempt: Attempt) -> None:
        self._attempt = attempt
        pool, port = attempt.backend.pool, attempt.pick.port
        upstream = (pool.at_port(port) if port else pool).take()
        if upstream is None:
            self._connecting = asyncio.create_task(self._connect())
        else:
            self._send(upstream)

    def _refuse(self, refusal: Refusal) -> None:
        self._client.answer(self.refused(refusal))

    def _disconnect(self) -> None:
        """Release the connection to the backend. Safe to repeat."""
        if self._upstream is not None:
            self._upstream.release()
            self._upstream = None
        elif self._connecting is not None:
            self._connecting.cancel()
            self._connecting = None

    async def _connect(self, again: bool = False) -> None:
        attempt, backend = self._attempt, self._attempt.backend
        try:
            upstream = await backend.pool.at_port(attempt.pick.port).connect()
        except OSError as error:
            self._connecting = None
            backend.failures["connect"] += 1
            attempt.failure = "it took no connection"
            if is_unreachable(error):
                self._backends.mark_down(backend, str(error) or "timed out")
            self._retry_or_refuse(no_endpoint())
            return
        self._connecting = None
        if upstream.transport.is_closing():
            self.connection_ended(stale=False)
            return
        if again:
            self._deliveries -= 1  # the backend lives, so its old connection was only stale
        self._send(upstream)

    def _send(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._deliveries += 1
        added = self._attempt.pick.request_headers
        upstream.send(self._http, lines_of(added) if added else b"", self)
        if self._client.stalled:
            upstream.set_paused(True)

    def _relay_at_once(self, reply: ReplyReader) -> bool:
        """A shorter way for the usual reply that is not streamed. Returns whether it is one."""
        http, attempt, head = self._http, self._attempt, reply.head
        unusual = self._failures or self._stores_response or self.streamed or http.legacy
        if unusual or self._response_id or not http.keep_alive or head is None:
            return False
        backend, self._tail = attempt.backend, reply.body[0]
        backend.replies[200] += 1
        backend.health.since_reply = 0.0
        self.record.status, self._succeeding = 200, True
        self._client.write(whole_reply(head, self._reply_lines(attempt), self._tail))
        self._disconnect()
        self._complete(attempt)
        self._client.reply_ended()
        return True

    def _begin_reply(self, reply: ReplyReader) -> ReplyWriter | None:
        """A writer, once the reply's body has begun and the request will not be retried."""
        while reply.interim:
            self._client.write(reply.interim.pop(0).as_interim(self._http))
        head, attempt = reply.head, self._attempt
        if head is None or not (reply.body or reply.complete):
            return None
        if head.status < 400:
            for failed in self._failures:
                why = f"{failed.failure}, and another endpoint served the request"
                self._backends.count_failure(failed.backend, why)
            self._accept(attempt)
        elif self._retried_elsewhere(head):
            return None
        backend = attempt.backend
        if head.status != 200:
            pool = backend.pool.at_port(attempt.pick.port)
            head.make_location_relative(pool.host_header, pool.base_path)
        backend.replies[head.status] += 1
        self.record.status = head.status
        self._writer = ReplyWriter(head, self._http, self._reply_lines(attempt))
        if not reply.complete:
            self._release_body()
            self._client.body_released()
        return self._writer

    def _retried_elsewhere(self, head: ReplyHead) -> bool:
        """Retry after an error status, if it calls for that. Returns whether it was retried."""
        if self._response_id and head.status in _NOT_STORED:
            self._deliveries -= 1  # any backend may be the one that has it
        elif head.status >= 500 or head.status in _RETRIED:
            self._note_failure("status", f"it answered {head.status}")
        else:
            return False
        return self._retry()

    def _note_failure(self, reason: str, why: str) -> None:
        attempt = self._attempt
        attempt.failure = why
        attempt.backend.failures[reason] += 1
        attempt.backend.health.suspect = True
        self._failures += (attempt,)

    def _fail(self, reason: str, why: str, refusal: Refusal) -> None:
        self._note_failure(reason, why)
        if self._writer is None:
            self._retry_or_refuse(refusal)
        else:
            self._backends.failed(self._attempt.backend, self._client_id())
            self._disconnect()
            self.end("reply_broke")
            self._client.reply_broke(reset=self._writer.ends_at_close)

    def _retry_or_refuse(self, refusal: Refusal) -> None:
        if not self._retry():
            self._disconnect()
            self._refuse(refusal)

    def _retry(self, forget_tried: bool = False) -> bool:
        """Send the request to another backend. Returns False if none may take it."""
        if self._deliveries >= MAX_DELIVERIES or self._storing is not None:
            return False
        tried = (*(() if forget_tried else self._tried), self._attempt.backend)
        attempt = self._director.reassign(self, self._backends.choices(self.request.model, tried))
        if attempt is None:
            return False
        self._tried = tried
        self._director.metrics.retries.inc()
        self._director.release(self._attempt)
        self._disconnect()
        self._start(attempt)
        return True
