"""Handles a request by its path: the proxy answers it, refuses it, or sends it to a backend."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import unquote

import msgspec

from apportion._proxy.backends.model_cards import ModelCard
from apportion._proxy.backends.pages import PageFetcher
from apportion._proxy.catalog import visible_models
from apportion._proxy.director import Director
from apportion._proxy.exchange import Downstream, Exchange, no_endpoint
from apportion._proxy.http.answers import Answer, Refusal
from apportion._proxy.http.requests import HttpRequest
from apportion._proxy.paths import INFERENCE_PATHS, AllowList, stored_response_call
from apportion._proxy.request_body import ROUTER_ONLY_FIELD, RequestBody, read_request_body

_MODELS = b"/v1/models"
PendingAnswer = asyncio.Task[None]  # the proxy's own, which waits for the backends' key check


def _answer_later(client: Downstream, answer: Callable[[], Awaitable[Answer]]) -> PendingAnswer:
    async def deliver() -> None:
        try:
            client.answer(await answer())
        except Refusal as refusal:
            client.answer(refusal.answer)

    return asyncio.create_task(deliver())


class Dispatcher(msgspec.Struct):
    director: Director
    fetcher: PageFetcher
    allowed: AllowList
    draining: bool = False

    def dispatch(
        self, request: HttpRequest, client: Downstream
    ) -> Answer | PendingAnswer | Exchange:
        """The answer, or what will produce it. Raises Refusal."""
        path = request.target.partition(b"?")[0]
        reads = request.method in (b"GET", b"HEAD")
        if path in INFERENCE_PATHS and request.method == b"POST":
            body = read_request_body(request.body)
        elif path in (b"/healthz", b"/readyz", _MODELS) and not reads:
            raise _wrong_method("GET, HEAD")
        elif path in (b"/healthz", b"/readyz"):
            return self._probe(needs_endpoint=path == b"/readyz")
        elif path == _MODELS:
            return _answer_later(client, partial(self._list_models, request))
        elif path.startswith(_MODELS + b"/") and reads:
            model = unquote(path.removeprefix(_MODELS + b"/"))
            return _answer_later(client, partial(self._show_model, request, model))
        elif response_id := stored_response_call(request.method, path, self.allowed):
            body = RequestBody(response_id=response_id)
        elif path in self.allowed:
            body = _request_body_if_any(request)
        elif path in INFERENCE_PATHS:
            raise _wrong_method("POST")
        else:
            raise Refusal(404, "unknown_path", "This path is not served.")
        exchange = Exchange(client, request, body, self.director)
        if exchange.begin():
            return exchange
        return _answer_later(client, partial(self._refuse_unrouted, request, body.model))

    def _probe(self, needs_endpoint: bool) -> Answer:
        backends = self.director.backends
        states = [backend.health.state for backend in backends.by_name.values()]
        status = "ok"
        if self.draining:
            status = "draining"
        elif needs_endpoint and not backends.ready:
            status = "no_endpoint"
        report = {"status": status, "endpoints": len(states), "up": states.count("up")}
        return Answer(200 if status == "ok" else 503, msgspec.json.encode(report))

    async def _list_models(self, request: HttpRequest) -> Answer:
        cards = await visible_models(request, self.director.backends, self.fetcher)
        listed = [_model_object(cards[name]) for name in sorted(cards)]
        return Answer(200, msgspec.json.encode({"object": "list", "data": listed}))

    async def _show_model(self, request: HttpRequest, model: str) -> Answer:
        cards = await visible_models(request, self.director.backends, self.fetcher)
        for card in cards.values():
            if model == card.id or model in card.aliases:
                return Answer(200, msgspec.json.encode(_model_object(card)))
        raise _unknown_model(model)

    async def _refuse_unrouted(self, request: HttpRequest, model: str) -> Answer:
        """The key is checked first, or the refusal would tell anyone which models exist."""
        await visible_models(request, self.director.backends, self.fetcher)
        if self.director.backends.is_unknown_model(model):
            raise _unknown_model(model)
        raise no_endpoint()


def _model_object(card: ModelCard) -> dict[str, object]:
    return {"object": "model", "created": 0, "owned_by": "", **msgspec.to_builtins(card)}


def _unknown_model(model: str) -> Refusal:
    return Refusal(404, "model_not_found", f"The model `{model[:256]}` does not exist.")


def _wrong_method(allowed: str) -> Refusal:
    message = f"This path takes only {allowed}."
    return Refusal(405, "method_not_allowed", message, f"allow: {allowed}\r\n".encode())


def _request_body_if_any(request: HttpRequest) -> RequestBody:
    """The body on a path that the user allowed may be anything, such as a form with audio."""
    try:
        return read_request_body(request.body)
    except Refusal as refusal:
        if refusal.answer.error_code == ROUTER_ONLY_FIELD:
            raise
        return RequestBody()
