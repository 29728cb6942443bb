"""A request from its arrival to its end, whether our proxy carries it or a gateway does."""

import asyncio
import re
from collections.abc import Sequence
from random import getrandbits

from msgspec.structs import replace

from apportion._proxy.backends.backend import Backend
from apportion._proxy.director import Director, no_endpoint
from apportion._proxy.http import fields
from apportion._proxy.http.answers import Answer, Refusal
from apportion._proxy.http.requests import HttpRequest
from apportion._proxy.records import CLIENT_LEFT, Attempt, RequestRecord
from apportion._proxy.request_body import RequestBody
from apportion._proxy.responses import ResponseScanner
from apportion._proxy.tokenizer import RENDERED_PATHS, Tokenizer
from apportion._proxy.usage import find_usage
from apportion._route.flow.band import QueuedRequest
from apportion._route.values import Request

# Once a stream has begun, this is how vLLM, SGLang and llama.cpp report that the engine failed.
_ERROR_EVENT = re.compile(rb'data: ?\{"error": ?\{.*"code": ?5[0-9][0-9]\b')
_REQUEST_ID = re.compile(rb"[!-~]{1,128}")
_MAX_NAME = 256  # of what a client chose, and a record keeps
_TAIL_BYTES = 2048  # before the last piece, where the usage may begin
_ID_LINE = fields.REQUEST_ID_HEADER + b": %b\r\n"


def _open_record(http: HttpRequest, model: str, director: Director) -> RequestRecord:
    """The request's record, which an operator can see from now on."""
    record = RequestRecord(
        b"%016x" % getrandbits(64), http.path[:_MAX_NAME], model, director.clock()
    )
    if http.fields.has_routing:
        _read_headers(http.fields.local, record, director)
    director.recent.append(record)
    return record


def _read_headers(local: dict[bytes, bytes], record: RequestRecord, director: Director) -> None:
    if _REQUEST_ID.fullmatch(given := local.get(fields.REQUEST_ID, b"")):
        record.id = given
    objective, tenant = (
        (local.get(name) or local.get(former_name, b""))[:_MAX_NAME].decode("latin-1")
        for name, former_name in (fields.OBJECTIVE, fields.FAIRNESS_ID)
    )
    record.priority, record.tenant = director.priorities.get(objective, 0), tenant


def refuse_unrouted(http: HttpRequest, refusal: Refusal, director: Director) -> Answer:
    """Record a request that is refused as it is read. Returns the answer for its client."""
    record = _open_record(http, "", director)
    answer = _answer(record, refusal)
    record.ended_at = director.clock()
    if director.access_log is not None:
        director.access_log.ended(record, director.epoch)
    return answer


def _answer(record: RequestRecord, refusal: Refusal) -> Answer:
    answer = refusal.answer
    record.status, record.error = answer.status, answer.error_code
    return replace(answer, extra_lines=answer.extra_lines + _ID_LINE % record.id)


class RoutedRequest:
    """It may wait for its tokens and in the queue. Then `_start` is called, or `_refuse`."""

    _waiting: asyncio.Task[None] | QueuedRequest | None = None
    _attempt: Attempt | None = None
    _events = 0  # of a stream

    def __init__(self, http: HttpRequest, body: RequestBody, director: Director) -> None:
        self.record = record = _open_record(http, body.model, director)
        self.request = Request(
            body.model,
            body.prompt,
            http.headers,
            body.tokens,
            record.priority,
            record.tenant,
            body.media,
            len(http.body),
            body.token_extras,
            body.max_output_tokens,
        )
        self.streamed = body.streamed
        self._http = http
        self._response_id = body.response_id
        self._stores_response = b"/v1/responses" in http.path
        self._director, self._backends = director, director.backends
        self._storing: Backend | None = None  # known to have the response that the request names
        self._scanner: ResponseScanner | None = None
        self._succeeding = False
        self._tail = b""
        if director.access_log is not None:
            director.access_log.began(record, body.prompt)

    def begin(self) -> bool:
        """Returns False if no backend can take the request. Raises Refusal if it is shed."""
        director = self._director
        if self._response_id and (address := director.responses.get(self._response_id)):
            self._storing = self._backends.by_address.get(address)
        if director.tokenizer is not None and not self.request.tokens:
            for path in RENDERED_PATHS:
                if self._http.path.endswith(path) and any(self.choices()):
                    self._waiting = asyncio.create_task(self._tokenize(director.tokenizer, path))
                    return True
        return self._submit()

    def choices(self) -> Sequence[frozenset[str]]:
        backends = self._backends
        if self._storing is not None:
            return [] if self._storing.health.down else [frozenset({self._storing.name})]
        if backends.failed_clients:
            return backends.choices_for_client(self.request.model, self._client_id())
        return backends.eligible(self.request.model)

    def dequeued(self, outcome: Attempt | Refusal) -> None:
        self._waiting = None
        if isinstance(outcome, Refusal):
            self._refuse(outcome)
        else:
            self._start(outcome)

    def refused(self, refusal: Refusal) -> Answer:
        """End the request, and return the answer for its client."""
        answer = _answer(self.record, refusal)
        self.end()
        return answer

    def end(self, error: str = "") -> None:
        """The request is over, however it went. Safe to repeat."""
        record, director, attempt = self.record, self._director, self._attempt
        if record.ended_at is not None:
            return
        record.ended_at = now = director.clock()
        if error:
            record.status, record.error = record.status or CLIENT_LEFT, error
        if attempt is not None:
            director.release(attempt)
            if 0 < record.status < 400:
                self._count(attempt, now)
        elif isinstance(self._waiting, QueuedRequest):
            director.flow.cancel(self._waiting)
            director.dispatch_soon()
            self._waiting = None
        elif self._waiting is not None:
            self._waiting.cancel()
        if director.access_log is not None:
            director.access_log.ended(record, director.epoch)

    def _start(self, attempt: Attempt) -> None:
        raise NotImplementedError

    def _refuse(self, refusal: Refusal) -> None:
        """Refuse a request that has waited."""
        raise NotImplementedError

    def _client_host(self) -> str:
        raise NotImplementedError

    def _client_id(self) -> int:
        """A hash of the client's address and API keys."""
        headers = dict(self._http.headers.items())
        return hash((self._client_host(), headers.get("authorization"), headers.get("x-api-key")))

    def _submit(self) -> bool:
        outcome = self._director.submit(self)
        if isinstance(outcome, Attempt):
            self._start(outcome)
            return True
        self._waiting = outcome
        return outcome is not None

    async def _tokenize(self, tokenizer: Tokenizer, path: bytes) -> None:
        request = self.request
        tokens = await tokenizer.render(path, self._http.body, request.media)
        self._waiting = None
        if tokens is None:
            self._director.metrics.untokenized.inc()
        else:
            extras = request.token_extras + tokens.media
            self.request = replace(request, tokens=tokens.ids, token_extras=extras)
        try:
            if not self._submit():
                raise no_endpoint()
        except Refusal as refusal:
            self._refuse(refusal)

    def _reply_lines(self, attempt: Attempt) -> bytes:
        lines = attempt.backend.name_line + _ID_LINE % self.record.id
        added = attempt.pick.reply_headers
        return lines + fields.lines_of(added) if added else lines

    def _release_body(self) -> None:
        """It will not be sent again, and a stream may last for minutes."""
        request = self.request
        self._http.body = b""
        self.request = Request(request.model, priority=request.priority, tenant=request.tenant)

    def _accept(self, attempt: Attempt) -> None:
        """The body of a reply that is no error begins."""
        self._succeeding = True
        if self._response_id:
            self._director.responses.record(self._response_id, attempt.backend.spec.address)
        if self._stores_response:
            self._scanner = ResponseScanner(self.streamed)
        elif self.streamed:
            self._director.stream_began(self.record, attempt)

    def _observe(self, attempt: Attempt, piece: bytes) -> None:
        """Take note of a piece of the reply."""
        backend = attempt.backend
        backend.health.since_reply = 0.0
        if self._scanner is not None:
            self._scan(self._scanner, attempt, piece)
        if self.streamed and self._succeeding:
            if not self._tail:
                self.record.usage = find_usage(piece)  # Anthropic's API begins with the input's
            self._events += piece.count(b"\n\n")
            if b'"error"' in piece and _ERROR_EVENT.search(piece):
                self._succeeding, self.record.error = False, "error_event"
                backend.failures["status"] += 1
                self._backends.failed(backend, self._client_id())
        self._tail = self._tail[-_TAIL_BYTES:] + piece

    def _complete(self, attempt: Attempt) -> None:
        """The reply is whole."""
        backend = attempt.backend
        if self._succeeding and (backend.health.suspect or self._backends.failed_clients):
            self._backends.served(backend, self.request.model, self._client_id())
        self.end()

    def _scan(self, scanner: ResponseScanner, attempt: Attempt, piece: bytes) -> None:
        had_id, awaited_token = bool(scanner.response_id), scanner.awaits_token
        scanner.feed(piece)
        if scanner.response_id and not had_id:
            self._director.responses.record(scanner.response_id, attempt.backend.spec.address)
        if awaited_token and not scanner.awaits_token:
            self._director.stream_began(self.record, attempt)
        if scanner.response_id and not scanner.awaits_token:
            self._scanner = None

    def _count(self, attempt: Attempt, now: float) -> None:
        """Add a request that was served, whole or in part, to its backend's metrics."""
        record, pick, backend = self.record, attempt.pick, attempt.backend
        stats = backend.stats.get(record.model) or backend.stats_for(record.model)
        record.usage = usage = find_usage(self._tail, record.usage)
        if (output := usage.completion_tokens) is None:
            record.events = output = self._events
        estimated, arrived_at = pick.prompt_tokens, record.arrived_at
        prompt = usage.prompt_tokens or estimated
        stats.duration.observe(now - arrived_at)
        if waited := record.attempts[0].made_at - arrived_at:
            stats.waits.observe(waited)
        stats.prompt_tokens += prompt
        stats.output_tokens += output
        if estimated:
            stats.expected_cached_tokens += prompt - prompt * pick.uncached_tokens / estimated
        if usage.prompt_tokens_details and (cached := usage.cached_tokens) is not None:
            stats.cached_tokens = (stats.cached_tokens or 0) + cached
        if self._director.counts_service:
            self._director.flow.served(self.request, prompt, output)
