"""One request's way to a backend, or to several in turn, and its reply's way back.

A reply's head is held until its body begins. Servers send the head of a stream at once, long
before the first token, and while the client has seen nothing another backend can take over.
"""

import asyncio
import errno
from typing import Protocol

from apportion._proxy.backend import Backend
from apportion._proxy.balancer import Balancer, Claim
from apportion._proxy.http.answers import Refusal
from apportion._proxy.http.fields import HeaderView
from apportion._proxy.http.relay import ReplyWriter, interim_reply
from apportion._proxy.http.replies import ReplyHead, ReplyReader
from apportion._proxy.http.requests import HttpRequest
from apportion._proxy.metrics import Metrics
from apportion._proxy.prompts import Query
from apportion._proxy.upstream import Upstream
from apportion._route.values import Request

# The request may be what makes servers fail, so only so many get it.
MAX_DELIVERIES = 3
# The fault may be the client's or the backend's. It was the backend's if another then serves.
_DOUBTFUL = frozenset({401, 403, 404, 408, 429, 501})
_OUR_SHORTAGES = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM})


def no_endpoint() -> Refusal:
    message = "No endpoint can take the request."
    return Refusal(503, "no_endpoint", message, b"retry-after: 1\r\n")


def is_unreachable(error: OSError) -> bool:
    """Whether a failure to connect says anything about the backend."""
    return error.errno not in _OUR_SHORTAGES


class Client(Protocol):
    stalled: bool  # it is not reading what was written

    def write(self, data: bytes) -> None: ...

    def reply_ended(self) -> None: ...

    def reply_broke(self, reset: bool) -> None: ...

    def refuse(self, refusal: Refusal) -> None: ...


class Exchange:
    """Ends with `cancel`, or with one call to the client: ended, broke or refuse."""

    __slots__ = (
        "_balancer",
        "_claim",
        "_client",
        "_connecting",
        "_deliveries",
        "_doubted",
        "_metrics",
        "_request",
        "_routed",
        "_streamed",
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
        """Sends the request on its way, or raises Refusal if no backend can take it."""
        self._client = client
        self._request = request
        self._routed = Request(query.model, query.prompt, HeaderView(request.fields.forwarded))
        self._streamed = query.streamed
        self._balancer = balancer
        self._metrics = metrics
        self._tried: tuple[Backend, ...] = ()
        self._doubted: tuple[Backend, ...] = ()
        self._deliveries = 0
        self._connecting: asyncio.Task[None] | None = None
        self._upstream: Upstream | None = None
        self._writer: ReplyWriter | None = None
        claim = balancer.claim(self._routed, query.streamed, ())
        if claim is None:
            if balancer.roster.lacks(query.model):
                message = f"The model `{query.model[:256]}` does not exist."
                raise Refusal(404, "model_not_found", message)
            raise no_endpoint()
        self._start(claim)

    @property
    def relaying(self) -> bool:
        return self._writer is not None

    def cancel(self) -> None:
        """Let go of the backend. Safe to repeat."""
        self._balancer.release(self._claim)
        if self._upstream is not None:
            self._upstream.release()
            self._upstream = None
        elif self._connecting is not None:
            self._connecting.cancel()
            self._connecting = None

    def pause(self) -> None:
        if self._upstream is not None:
            self._upstream.pause()

    def resume(self) -> None:
        if self._upstream is not None:
            self._upstream.resume()

    def tick(self, seconds: float, timeout: float) -> None:
        if self._upstream is None:
            return
        if self._upstream.quiet < timeout:
            self._upstream.quiet += seconds
        else:
            why = f"sent nothing for {timeout:g} s"
            self._fail("timeout", why, Refusal(504, "endpoint_timeout", f"The endpoint {why}."))

    def reply_grew(self, reply: ReplyReader) -> None:
        writer = self._writer or self._begin_reply(reply)
        if writer is None:
            return
        self._client.write(writer.frame(b"".join(reply.body), reply.complete))
        reply.body.clear()
        if reply.complete:
            self.cancel()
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

    def _start(self, claim: Claim) -> None:
        self._claim = claim
        upstream = claim.backend.pool.take()
        if upstream is None:
            self._connecting = asyncio.create_task(self._connect())
        else:
            self._send(upstream)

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
        head, claim = reply.head, self._claim
        if head is None or not (reply.body or reply.complete):
            return None
        if head.status < 400:
            self._credit(claim)
        elif self._passed_over(head):
            return None
        claim.backend.replies[head.status] += 1
        lines = claim.backend.name_line
        for name, value in claim.pick.reply_headers.items():
            lines += f"{name}: {value}\r\n".encode()
        self._writer = ReplyWriter(head, self._request, lines)
        return self._writer

    def _credit(self, claim: Claim) -> None:
        roster = self._balancer.roster
        if claim.backend.health.suspect:
            roster.trust(claim.backend)
        for backend in self._doubted:
            roster.blame(backend, "it refused requests that another endpoint served")
        if self._streamed:
            self._metrics.first_token.observe(self._balancer.stream_began(claim))

    def _passed_over(self, head: ReplyHead) -> bool:
        """Whether another backend takes the request after this error."""
        backend = self._claim.backend
        if head.status in _DOUBTFUL:
            backend.health.suspect = True
            self._doubted += (backend,)
        elif head.status >= 500:
            self._balancer.roster.blame(backend, f"it answered {head.status}")
        else:
            return False
        backend.failures["status"] += 1
        return self._move_on()

    def _fail(self, reason: str, why: str, refusal: Refusal) -> None:
        backend = self._claim.backend
        backend.failures[reason] += 1
        self._balancer.roster.blame(backend, why)
        if self._writer is None:
            self._move_on_or_refuse(refusal)
        else:
            self.cancel()
            self._client.reply_broke(reset=self._writer.ends_at_close)

    def _move_on_or_refuse(self, refusal: Refusal) -> None:
        if not self._move_on():
            self.cancel()
            self._client.refuse(refusal)

    def _move_on(self) -> bool:
        if self._deliveries >= MAX_DELIVERIES:
            return False
        self._tried += (self._claim.backend,)
        claim = self._balancer.claim(self._routed, self._streamed, self._tried)
        if claim is None:
            return False
        self._metrics.retries.inc()
        self.cancel()
        self._start(claim)
        return True
