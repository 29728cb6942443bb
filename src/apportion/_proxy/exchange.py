"""Sends one request to a backend, or to several in turn, and relays the reply.

A reply's head is held until its body begins. Servers send the head of a stream at once, long
before the first token, and while the client has seen nothing another backend can take over.
"""

import asyncio
import re
from collections.abc import Iterable
from typing import Protocol

from apportion._proxy.backends.backend import Backend
from apportion._proxy.backends.upstream import Upstream, is_unreachable
from apportion._proxy.director import Director, InFlightRequest
from apportion._proxy.http.answers import Answer, Refusal
from apportion._proxy.http.fields import HeaderView
from apportion._proxy.http.replies import ReplyHead, ReplyReader, ReplyWriter
from apportion._proxy.http.requests import HttpRequest
from apportion._proxy.request_body import RequestBody
from apportion._proxy.responses import ResponseScanner
from apportion._route.values import Request

# The request may be what makes servers fail, so only so many get it.
MAX_DELIVERIES = 3
# As with a 5xx, the fault may be the request's or the backend's.
_RETRIED = frozenset({401, 403, 404, 408, 429})
# What servers answer about a stored response that they lack.
_NOT_STORED = frozenset({400, 404})
# A client that leaves after this many seconds of silence has timed out, and will try again.
_CLIENT_TIMED_OUT = 2.0
# Once a stream has begun, this is how vLLM, SGLang and llama.cpp report that the engine failed.
_ERROR_EVENT = re.compile(rb'data: ?\{"error": ?\{.*"code": ?5[0-9][0-9]\b')


def no_endpoint() -> Refusal:
    message = "No endpoint can take the request."
    return Refusal(503, "no_endpoint", message, b"retry-after: 1\r\n")


class Downstream(Protocol):
    """The client's connection, as an exchange uses it."""

    stalled: bool  # it is not reading what was written
    host: str

    def write(self, data: bytes) -> None: ...

    def body_released(self) -> None: ...

    def reply_ended(self) -> None: ...

    def reply_broke(self, reset: bool) -> None: ...

    def answer(self, answer: Answer) -> None: ...


class Exchange:
    """Once begun, ends with `cancel`, or with one call to the client: ended, broke or answer.

    A failure counts against a backend only when another then serves the request, so that requests
    which fail everywhere eject nobody.
    """

    def __init__(
        self, client: Downstream, request: HttpRequest, body: RequestBody, director: Director
    ) -> None:
        self._client = client
        self._request = request
        self._routed = Request(body.model, body.prompt, HeaderView(request.fields.forwarded))
        self._streamed = body.streamed
        self._response_id = body.response_id
        self._director, self._backends = director, director.backends
        self._tried: tuple[Backend, ...] = ()
        self._failures: tuple[tuple[Backend, str], ...] = ()
        self._deliveries = 0
        self._succeeding = False
        self._progress: float | None = None  # the backend's, at the last tick
        self._storing: Backend | None = None  # known to have the response that the request names
        self._scanner: ResponseScanner | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._upstream: Upstream | None = None
        self._writer: ReplyWriter | None = None

    @property
    def relaying(self) -> bool:
        return self._writer is not None

    def begin(self) -> bool:
        """Send the request to a backend. Returns False if no backend can take it."""
        director, backends = self._director, self._backends
        if self._response_id and (address := director.responses.get(self._response_id)):
            self._storing = backends.by_address.get(address)
        choices: Iterable[frozenset[str]]
        if self._storing is None:
            client = self._client_id() if backends.failed_clients else None
            choices = backends.choices(self._routed.model, (), client)
        else:
            choices = [] if self._storing.health.down else [frozenset({self._storing.name})]
        in_flight = director.assign(self._routed, self._streamed, choices)
        if in_flight is not None:
            self._start(in_flight)
        return in_flight is not None

    def cancel(self) -> None:
        """The client is gone. Safe to repeat."""
        in_flight = self._in_flight
        if self._upstream is not None and self._writer is None:
            waited = self._director.clock() - in_flight.made_at
            if min(waited, in_flight.backend.health.since_reply) >= _CLIENT_TIMED_OUT:
                self._backends.failed(in_flight.backend, self._client_id())
        self._release()

    def set_paused(self, paused: bool) -> None:
        if self._upstream is not None:
            self._upstream.set_paused(paused)

    def tick(self, seconds: float, timeout: float) -> None:
        upstream, backend = self._upstream, self._in_flight.backend
        if upstream is None:
            return
        if self._writer is None and backend.health.hung:
            # One that failed the request earlier is likelier to answer than a hung one.
            if self._retry() or (self._tried and self._retry(forget_tried=True)):
                backend.failures["timeout"] += 1
                return
        elif self._writer is None and not self._streamed:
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
        writer = self._writer or self._begin_reply(reply)
        if writer is None:
            return
        backend, piece = self._in_flight.backend, b"".join(reply.body)
        reply.body.clear()
        backend.health.since_reply = 0.0
        if self._scanner is not None:
            self._scan(self._scanner, piece)
        if self._streamed and self._succeeding and _ERROR_EVENT.search(piece):
            self._succeeding = False
            backend.failures["status"] += 1
            self._backends.failed(backend, self._client_id())
        self._client.write(writer.frame(piece, reply.complete))
        if reply.complete:
            if self._succeeding and (backend.health.suspect or self._backends.failed_clients):
                self._backends.served(backend, self._routed.model, self._client_id())
            self._release()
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

    def _client_id(self) -> int:
        """A hash of the client's address and API keys."""
        headers = dict(HeaderView(self._request.fields.forwarded).items())
        return hash((self._client.host, headers.get("authorization"), headers.get("x-api-key")))

    def _start(self, in_flight: InFlightRequest) -> None:
        self._in_flight = in_flight
        upstream = in_flight.backend.pool.take()
        if upstream is None:
            self._connecting = asyncio.create_task(self._connect())
        else:
            self._send(upstream)

    def _release(self) -> None:
        """End the in-flight request and release its connection. Safe to repeat."""
        self._director.release(self._in_flight)
        if self._upstream is not None:
            self._upstream.release()
            self._upstream = None
        elif self._connecting is not None:
            self._connecting.cancel()
            self._connecting = None

    async def _connect(self, again: bool = False) -> None:
        backend = self._in_flight.backend
        try:
            upstream = await backend.pool.connect()
        except OSError as error:
            self._connecting = None
            backend.failures["connect"] += 1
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
        upstream.send(self._request, self)
        if self._client.stalled:
            upstream.set_paused(True)

    def _begin_reply(self, reply: ReplyReader) -> ReplyWriter | None:
        """A writer, once the reply's body has begun and the request will not be retried."""
        while reply.interim:
            self._client.write(reply.interim.pop(0).as_interim(self._request))
        head, backend = reply.head, self._in_flight.backend
        if head is None or not (reply.body or reply.complete):
            return None
        if head.status < 400:
            self._accept()
        elif self._retried_elsewhere(head):
            return None
        if head.status != 200:
            head.make_location_relative(backend.pool.host_header, backend.pool.base_path)
        backend.replies[head.status] += 1
        lines = backend.name_line
        for name, value in self._in_flight.pick.reply_headers.items():
            lines += f"{name}: {value}\r\n".encode()
        self._writer = ReplyWriter(head, self._request, lines)
        if not reply.complete:
            # It can no longer be sent again, and a stream may last for minutes.
            self._request.body, self._routed = b"", Request(self._routed.model)
            self._client.body_released()
        return self._writer

    def _accept(self) -> None:
        self._succeeding = True
        for backend, why in self._failures:
            self._backends.count_failure(backend, f"{why}, and another endpoint served the request")
        if self._response_id:
            self._record_response(self._response_id)
        if self._request.target.startswith(b"/v1/responses"):
            self._scanner = ResponseScanner(self._streamed)
        elif self._streamed:
            self._director.stream_began(self._in_flight)

    def _scan(self, scanner: ResponseScanner, piece: bytes) -> None:
        had_id, awaited_token = bool(scanner.response_id), scanner.awaits_token
        scanner.feed(piece)
        if scanner.response_id and not had_id:
            self._record_response(scanner.response_id)
        if awaited_token and not scanner.awaits_token:
            self._director.stream_began(self._in_flight)
        if scanner.response_id and not scanner.awaits_token:
            self._scanner = None

    def _record_response(self, response_id: str) -> None:
        self._director.responses.record(response_id, self._in_flight.backend.spec.address)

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
        backend = self._in_flight.backend
        backend.failures[reason] += 1
        backend.health.suspect = True
        self._failures += ((backend, why),)

    def _fail(self, reason: str, why: str, refusal: Refusal) -> None:
        self._note_failure(reason, why)
        if self._writer is None:
            self._retry_or_refuse(refusal)
        else:
            self._backends.failed(self._in_flight.backend, self._client_id())
            self._release()
            self._client.reply_broke(reset=self._writer.ends_at_close)

    def _retry_or_refuse(self, refusal: Refusal) -> None:
        if not self._retry():
            self._release()
            self._client.answer(refusal.answer)

    def _retry(self, forget_tried: bool = False) -> bool:
        """Send the request to another backend. Returns False if none may take it."""
        if self._deliveries >= MAX_DELIVERIES or self._storing is not None:
            return False
        tried = (*(() if forget_tried else self._tried), self._in_flight.backend)
        choices = self._backends.choices(self._routed.model, tried)
        in_flight = self._director.assign(self._routed, self._streamed, choices)
        if in_flight is None:
            return False
        self._tried = tried
        self._director.metrics.retries.inc()
        self._release()
        self._start(in_flight)
        return True
