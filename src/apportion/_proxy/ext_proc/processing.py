"""One HTTP request, as the stream of messages in which Envoy shows it to its endpoint picker."""

import asyncio
from collections.abc import Sequence
from typing import Any

from grpclib.server import Stream

from apportion._proxy.budget import MemoryBudget, overloaded
from apportion._proxy.director import Director, no_endpoint
from apportion._proxy.ext_proc import messages
from apportion._proxy.ext_proc.messages import FULL_DUPLEX_STREAMED, ProcessingResponse
from apportion._proxy.http.answers import Answer, Refusal
from apportion._proxy.http.fields import ROUTER_ONLY, collect_fields, lines_of
from apportion._proxy.http.requests import HttpRequest, body_too_large
from apportion._proxy.paths import INFERENCE_PATHS, AllowList, stored_response_call
from apportion._proxy.records import Attempt
from apportion._proxy.request_body import RequestBody, read_request_body, request_body_if_any
from apportion._proxy.routed import RoutedRequest, refuse_unrouted

_DESTINATION = "x-gateway-destination-endpoint"
_PIECE_BYTES = 62_000  # Envoy takes at most 64 KiB in one message
_INFERENCE_SUFFIXES = tuple(INFERENCE_PATHS)
_NO_FURTHER_PATHS = AllowList(())


class _Closed(Exception):
    """Envoy ended the stream."""


class _GatewayRequest(RoutedRequest):
    """Envoy talks to the backend. It cannot be made to retry, so a failure is only noted."""

    def __init__(
        self, http: HttpRequest, body: RequestBody, director: Director, subset: set[str] | None
    ) -> None:
        super().__init__(http, body, director)
        self._subset = subset
        self._outcome = asyncio.get_running_loop().create_future()

    async def assigned(self) -> Attempt:
        """Raises Refusal."""
        if not self.begin():
            raise no_endpoint()
        outcome: Attempt | Refusal = await self._outcome
        if isinstance(outcome, Refusal):
            raise outcome
        return outcome

    def choices(self) -> Sequence[frozenset[str]]:
        backends, choices = self._backends, super().choices()
        if backends.is_unknown_model(self.request.model):
            # A server checks the client's key before it says that it lacks the model.
            choices = backends.eligible("")
        if self._subset is None:
            return choices
        allowed = {
            name
            for name, each in backends.by_name.items()
            if each.endpoint.address in self._subset or each.spec.address.host in self._subset
        }
        return [among & allowed for among in choices]

    def sent(self) -> None:
        self._release_body()

    def reply_began(self, attempt: Attempt, status: int) -> bytes:
        """Returns the lines to add to the reply's head."""
        self.record.status = status
        attempt.backend.replies[status] += 1
        if status >= 500:
            attempt.failure = f"it answered {status}"
            attempt.backend.failures["status"] += 1
            self._backends.failed(attempt.backend, self._client_id())
        return self._reply_lines(attempt)

    def reply_grew(self, attempt: Attempt, piece: bytes, last: bool) -> None:
        if self.record.status < 400 and not (self._tail or self._succeeding) and (piece or last):
            self._accept(attempt)
        self._observe(attempt, piece)
        if last:
            self._complete(attempt)

    def _start(self, attempt: Attempt) -> None:
        self._attempt = attempt
        if not self._outcome.done():
            self._outcome.set_result(attempt)

    def _refuse(self, refusal: Refusal) -> None:
        if not self._outcome.done():
            self._outcome.set_result(refusal)

    def _client_host(self) -> str:
        return self._http.fields.local.get(b"x-forwarded-for", b"").decode("latin-1")


class Processing:
    """Gathers the request, answers with its endpoint, and then echoes the reply."""

    def __init__(
        self, stream: Stream[Any, Any], director: Director, budget: MemoryBudget, max_body: int
    ) -> None:
        self._stream = stream
        self._director = director
        self._budget = budget
        self._max_body = max_body
        self._held = 0
        self._subset: set[str] | None = None
        self._has_body = self._has_trailers = False
        self._reply_mode = FULL_DUPLEX_STREAMED

    async def run(self) -> None:
        http = routed = None
        try:
            first = await self._receive()
            http = _request_head(first)
            await self._gather(first, http)
            routed = _GatewayRequest(http, self._read_body(http), self._director, self._subset)
            attempt = await routed.assigned()
            await self._send_request(http, attempt)
            routed.sent()
            self._hold(-self._held)
            await self._echo_reply(routed, attempt)
        except Refusal as refusal:
            answer = routed.refused(refusal) if routed else refusal.answer
            if http and not routed:
                answer = refuse_unrouted(http, refusal, self._director)
            await self._send_answer(answer)
        except _Closed:
            pass
        finally:
            self._hold(-self._held)
            if routed is not None:
                routed.end("client_left")

    async def _receive(self) -> Any:
        message = await self._stream.recv_message()
        if message is None:
            raise _Closed
        return message

    def _hold(self, size: int) -> None:
        self._held += size
        self._budget.held += size

    async def _gather(self, message: Any, http: HttpRequest) -> None:
        ended, pieces = message.request_headers.end_of_stream, list[bytes]()
        self._subset, self._has_body = _subset_of(message), not ended
        if message.HasField("protocol_config"):  # older versions do not say
            self._reply_mode = message.protocol_config.response_body_mode
            if not ended and message.protocol_config.request_body_mode != FULL_DUPLEX_STREAMED:
                raise _misconfigured("request_body_mode must be FULL_DUPLEX_STREAMED")
        while not ended:
            message = await self._receive()
            if (subset := _subset_of(message)) is not None:
                self._subset = subset
            self._has_trailers = message.HasField("request_trailers")
            ended = self._has_trailers or message.request_body.end_of_stream
            pieces.append(message.request_body.body)
            self._hold(len(pieces[-1]))
            if self._held > self._max_body:
                raise body_too_large(self._max_body)
            if self._budget.held > self._budget.limit:
                raise overloaded()
        http.body = b"".join(pieces)

    def _read_body(self, http: HttpRequest) -> RequestBody:
        """The gateway's routes decide which paths reach the pool, and may add a prefix."""
        path = http.path
        if not (self._has_body and self._director.reads_bodies):
            body = RequestBody()
        elif http.method == b"POST" and path.endswith(_INFERENCE_SUFFIXES):
            return read_request_body(http.body, self._director.allows_peers)
        else:
            body = request_body_if_any(http.body, self._director.allows_peers)
        call = path[max(path.find(b"/v1/responses/"), 0) :]
        body.response_id = stored_response_call(http.method, call, _NO_FURTHER_PATHS)
        return body

    async def _send_request(self, http: HttpRequest, attempt: Attempt) -> None:
        pick, body = attempt.pick, bytes(http.body)
        destination = attempt.backend.spec.address.authority(pick.port)
        for fallback in pick.record.target.picked[1:]:
            destination += f",{fallback.endpoint.address}"
        added = {_DESTINATION: destination, **pick.request_headers}
        if self._has_body:
            added["content-length"] = str(len(body))
        response = ProcessingResponse()
        common = response.request_headers.response
        common.clear_route_cache = True
        _set_headers(common.header_mutation, lines_of(added))
        forged = ROUTER_ONLY.intersection(http.fields.local) - set(map(str.encode, added))
        common.header_mutation.remove_headers.extend(sorted(forged))
        namespace = response.dynamic_metadata.fields.add(key="envoy.lb").value.struct_value
        namespace.fields.add(key=_DESTINATION).value.string_value = destination
        await self._stream.send_message(response)
        for start in range(0, len(body) or self._has_body, _PIECE_BYTES):
            response = ProcessingResponse()
            piece = response.request_body.response.body_mutation.streamed_response
            piece.body = body[start : start + _PIECE_BYTES]
            piece.end_of_stream = start + _PIECE_BYTES >= len(body) and not self._has_trailers
            await self._stream.send_message(response)
        if self._has_trailers:
            await self._stream.send_message(ProcessingResponse(request_trailers={}))

    async def _echo_reply(self, routed: _GatewayRequest, attempt: Attempt) -> None:
        ended = False
        while not ended:
            message, response = await self._receive(), ProcessingResponse()
            if message.HasField("response_body"):
                piece, ended = message.response_body.body, message.response_body.end_of_stream
                routed.reply_grew(attempt, piece, ended)
                response.response_body.SetInParent()
                if self._reply_mode == FULL_DUPLEX_STREAMED:
                    echo = response.response_body.response.body_mutation.streamed_response
                    echo.body, echo.end_of_stream = piece, ended
            elif message.HasField("response_headers"):
                headers = dict(_pairs(message.response_headers))
                status = headers.get(b":status", b"")
                lines = routed.reply_began(attempt, int(status) if status.isdigit() else 200)
                mutation = response.response_headers.response.header_mutation
                _set_headers(mutation, lines)
                ours = {each.header.key for each in mutation.set_headers}
                mutation.remove_headers.extend(sorted(ROUTER_ONLY.intersection(headers) - ours))
                if ended := message.response_headers.end_of_stream or not self._reply_mode:
                    routed.reply_grew(attempt, b"", last=True)
            elif ended := message.HasField("response_trailers"):
                routed.reply_grew(attempt, b"", last=True)
                response.response_trailers.SetInParent()
            else:
                raise _misconfigured("it sent a part of the request after its end")
            await self._stream.send_message(response)

    async def _send_answer(self, answer: Answer) -> None:
        self._director.metrics.refusals.labels(answer.error_code).inc()
        response = ProcessingResponse()
        immediate = response.immediate_response
        immediate.status.code = answer.status
        immediate.body, immediate.details = answer.body, answer.error_code
        _set_headers(immediate.headers, b"content-type: application/json\r\n" + answer.extra_lines)
        await self._stream.send_message(response)


def _misconfigured(why: str) -> Refusal:
    return Refusal(500, "gateway_misconfigured", f"The gateway's ext_proc filter is wrong: {why}.")


def _pairs(headers: Any) -> list[tuple[bytes, bytes]]:
    return [(each.key.lower(), each.raw_value or each.value) for each in headers.headers.headers]


def _request_head(message: Any) -> HttpRequest:
    if not message.HasField("request_headers"):
        raise _misconfigured("request_header_mode must be SEND")
    pairs = _pairs(message.request_headers)
    named = dict(pairs)
    fields = collect_fields(pair for pair in pairs if not pair[0].startswith(b":"))
    fields.local[b"x-forwarded-for"] = named.get(b"x-forwarded-for", b"")
    method, target = named.get(b":method", b"POST"), named.get(b":path", b"/")
    return HttpRequest.of(method, target, fields, legacy=False, keep_alive=True)


def _subset_of(message: Any) -> set[str] | None:
    """The only addresses that the gateway allows, if it says."""
    for namespace in message.metadata_context.filter_metadata:
        if namespace.key == "envoy.lb.subset_hint":
            for field in namespace.value.fields:
                if field.key == f"{_DESTINATION}-subset":
                    values = (field.value, *field.value.list_value.values)
                    return {each.strip() for v in values for each in v.string_value.split(",")}
    return None


def _set_headers(mutation: Any, lines: bytes) -> None:
    for line in lines.splitlines():
        option = mutation.set_headers.add(append_action=messages.OVERWRITE_IF_EXISTS_OR_ADD)
        option.header.key, _, option.header.raw_value = line.partition(b": ")
