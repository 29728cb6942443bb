"""One request's way to a backend, or to several in turn, and its reply's way back.

A reply's head is held until its body begins. Servers send the head of a stream at once, long
before the first token, and while the client has seen nothing another backend can take over.
"""

import asyncio
import errno
import re
from collections.abc import Iterable
from typing import Protocol

from apportion._proxy.backend import Backend
from apportion._proxy.balancer import Balancer, Claim
from apportion._proxy.http.answers import Answer, Refusal
from apportion._proxy.http.fields import HeaderView
from apportion._proxy.http.relay import ReplyWriter, interim_reply, with_relative_location
from apportion._proxy.http.replies import ReplyHead, ReplyReader
from apportion._proxy.http.requests import HttpRequest
from apportion._proxy.metrics import Metrics
from apportion._proxy.prompts import Query
from apportion._proxy.responses import ResponseScanner
from apportion._proxy.upstream import Upstream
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
_OUR_SHORTAGES = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM})


def no_endpoint() -> Refusal:
    message = "No endpoint can take the request."
    return Refusal(503, "no_endpoint", message, b"retry-after: 1\r\n")


def is_unreachable(error: OSError) -> bool:
    """Whether a failure to connect says anything about the backend."""
    return error.errno not in _OUR_SHORTAGES


class Client(Protocol):
    stalled: bool  # it is not reading what was written
    host: str

    def write(self, data: bytes) -> None: ...

    def body_released(self) -> None: ...

    def reply_ended(self) -> None: ...

    def reply_broke(self, reset: bool) -> None: ...

    def answer(self, answer: Answer) -> None: ...

    def refuse(self, refusal: Refusal) -> None: ...


class Exchange:
    """Once begun, ends with `abandon`, or with one call to the client: ended, broke or refuse.

    A backend is blamed for a failure only when another then does better, so that requests which
    fail everywhere eject nobody.
    """

    __slots__ = (
        "_balancer",
        "_claim",
        "_client",
        "_connecting",
        "_deliveries",
        "_failures",
        "_metrics",
        "_progress",
        "_request",
        "_response_id",
        "_routed",
        "_scanner",
        "_storing",
        "_streamed",
        "_succeeding",
        "_tried",
        "_upstream",
        "_writer",
    )

    def __init__(
        self,
        client: Client,
        request: HttpRequest,
        query: Query,
        balancer: Balancer,
        metrics: Metrics,
    ) -> None:
        self._client = client
        self._request = request
        self._routed = Request(query.model, query.prompt, HeaderView(request.fields.forwarded))
        self._streamed = query.streamed
        self._response_id = query.response_id
        self._balancer = balancer
        self._metrics = metrics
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
        """Send the request on its way. Returns False if no backend can take it."""
        balancer, roster = self._balancer, self._balancer.roster
        if self._response_id:
            self._storing = roster.at(balancer.responses.get(self._response_id))
        choices: Iterable[frozenset[str]]
        if self._storing is None:
            client = self._client_id() if roster.failed_clients else None
            choices = roster.choices(self._routed.model, (), client)
        else:
            choices = [] if self._storing.health.down else [frozenset({self._storing.name})]
        claim = balancer.claim(self._routed, self._streamed, choices)
        if claim is not None:
            self._start(claim)
        return claim is not None

    def abandon(self) -> None:
        """The client is gone. Safe to repeat."""
        claim = self._claim
        if self._upstream is not None and self._writer is None:
            waited = self._balancer.clock() - claim.made_at
            if min(waited, claim.backend.health.since_reply) >= _CLIENT_TIMED_OUT:
                self._balancer.roster.failed(claim.backend, self._client_id())
        self._release()

    def pause(self) -> None:
        if self._upstream is not None:
            self._upstream.pause()

    def resume(self) -> None:
        if self._upstream is not None:
            self._upstream.resume()

    def tick(self, seconds: float, timeout: float) -> None:
        upstream, backend = self._upstream, self._claim.backend
        if upstream is None:
            return
        if self._writer is None and backend.health.hung:
            # One that failed the request earlier is a better hope than this one.
            if self._move_on() or (self._tried and self._move_on(forget_tried=True)):
                backend.failures["timeout"] += 1
                return
        elif self._writer is None and not self._streamed:
            # Such a reply is silent until it is whole. Only an engine that stands still is late.
            progress = backend.gauges.progress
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
        backend, piece = self._claim.backend, b"".join(reply.body)
        reply.body.clear()
        backend.health.since_reply = 0.0
        if self._scanner is not None:
            self._scan(self._scanner, piece)
        if self._streamed and self._succeeding and _ERROR_EVENT.search(piece):
            self._succeeding = False
            backend.failures["status"] += 1
            self._balancer.roster.failed(backend, self._client_id())
        self._client.write(writer.frame(piece, reply.complete))
        if reply.complete:
            roster = self._balancer.roster
            if self._succeeding and (backend.health.suspect or roster.failed_clients):
                roster.served(backend, self._routed.model, self._client_id())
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
        """Tells clients apart, as far as their addresses and keys do."""
        headers = dict(HeaderView(self._request.fields.forwarded).items())
        return hash((self._client.host, headers.get("authorization"), headers.get("x-api-key")))

    def _start(self, claim: Claim) -> None:
        self._claim = claim
        upstream = claim.backend.pool.take()
        if upstream is None:
            self._connecting = asyncio.create_task(self._connect())
        else:
            self._send(upstream)

    def _release(self) -> None:
        """Let go of the backend. Safe to repeat."""
        self._balancer.release(self._claim)
        if self._upstream is not None:
            self._upstream.release()
            self._upstream = None
        elif self._connecting is not None:
            self._connecting.cancel()
            self._connecting = None

    async def _connect(self, again: bool = False) -> None:
        backend = self._claim.backend
        try:
            upstream = await backend.pool.connect()
        except OSError as error:
            self._connecting = None
            backend.failures["connect"] += 1
            if is_unreachable(error):
                self._balancer.roster.mark_down(backend, str(error) or "timed out")
            self._move_on_or_refuse(no_endpoint())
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
            upstream.pause()

    def _begin_reply(self, reply: ReplyReader) -> ReplyWriter | None:
        """A writer, once there is a reply to commit to."""
        while reply.interim:
            self._client.write(interim_reply(reply.interim.pop(0), self._request))
        head, backend = reply.head, self._claim.backend
        if head is None or not (reply.body or reply.complete):
            return None
        if head.status < 400:
            self._accept()
        elif self._passed_over(head):
            return None
        if head.status != 200:
            pool = backend.pool
            head.lines = with_relative_location(head.lines, pool.host_header, pool.base_path)
        backend.replies[head.status] += 1
        lines = backend.name_line
        for name, value in self._claim.pick.reply_headers.items():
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
            self._balancer.roster.blame(backend, f"{why}, and another endpoint served the request")
        if self._response_id:
            self._record_response(self._response_id)
        if self._request.target.startswith(b"/v1/responses"):
            self._scanner = ResponseScanner(self._streamed)
        elif self._streamed:
            self._first_token()

    def _scan(self, scanner: ResponseScanner, piece: bytes) -> None:
        had_id, awaited_token = bool(scanner.response_id), scanner.awaits_token
        scanner.feed(piece)
        if scanner.response_id and not had_id:
            self._record_response(scanner.response_id)
        if awaited_token and not scanner.awaits_token:
            self._first_token()
        if scanner.response_id and not scanner.awaits_token:
            self._scanner = None

    def _record_response(self, response_id: str) -> None:
        self._balancer.responses.record(response_id, self._claim.backend.target.address)

    def _first_token(self) -> None:
        self._metrics.first_token.observe(self._balancer.stream_began(self._claim))

    def _passed_over(self, head: ReplyHead) -> bool:
        """Whether another backend takes the request after this error."""
        if self._response_id and head.status in _NOT_STORED:
            self._deliveries -= 1  # any backend may be the one that has it
        elif head.status >= 500 or head.status in _RETRIED:
            self._note_failure("status", f"it answered {head.status}")
        else:
            return False
        return self._move_on()

    def _note_failure(self, reason: str, why: str) -> None:
        backend = self._claim.backend
        backend.failures[reason] += 1
        backend.health.suspect = True
        self._failures += ((backend, why),)

    def _fail(self, reason: str, why: str, refusal: Refusal) -> None:
        self._note_failure(reason, why)
        if self._writer is None:
            self._move_on_or_refuse(refusal)
        else:
            self._balancer.roster.failed(self._claim.backend, self._client_id())
            self._release()
            self._client.reply_broke(reset=self._writer.ends_at_close)

    def _move_on_or_refuse(self, refusal: Refusal) -> None:
        if not self._move_on():
            self._release()
            self._client.refuse(refusal)

    def _move_on(self, forget_tried: bool = False) -> bool:
        if self._deliveries >= MAX_DELIVERIES or self._storing is not None:
            return False
        tried = (*(() if forget_tried else self._tried), self._claim.backend)
        choices = self._balancer.roster.choices(self._routed.model, tried)
        claim = self._balancer.claim(self._routed, self._streamed, choices)
        if claim is None:
            return False
        self._tried = tried
        self._metrics.retries.inc()
        self._release()
        self._start(claim)
        return True
