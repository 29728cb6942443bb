"""Handles a request by its path: the proxy answers it, refuses it, or sends it to a backend."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import unquote

import msgspec

from apportion._proxy.backends.model_cards import ModelCard
from apportion._proxy.backends.pages import PageFetcher
from apportion._proxy.catalog import visible_models
from apportion._proxy.director import Director, no_endpoint
from apportion._proxy.exchange import Downstream, Exchange
from apportion._proxy.http.answers import Answer, Refusal
from apportion._proxy.http.requests import HttpRequest
from apportion._proxy.paths import INFERENCE_PATHS, AllowList, stored_response_call
from apportion._proxy.request_body import RequestBody, read_request_body, request_body_if_any
from apportion._proxy.routed import refuse_unrouted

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
        """The answer, or what will produce it."""
        director, path, exchange = self.director, request.path, None
        try:
            if path not in INFERENCE_PATHS or request.method != b"POST":
                if own := self._answer_ourselves(request, path, client):
                    return own
                body = self._body_of_other_call(request, path)
            elif director.reads_bodies:
                body = read_request_body(request.body, director.allows_peers)
            else:
                body = RequestBody()
            exchange = Exchange(client, request, body, director)
            if exchange.begin():
                return exchange
        except Refusal as refusal:
            if exchange is not None:
                return exchange.refused(refusal)
            return refuse_unrouted(request, refusal, director)
        pending = _answer_later(client, partial(self._refuse_unserved, request, exchange))
        pending.add_done_callback(lambda _: exchange.cancel())
        return pending

    def _answer_ourselves(
        self, request: HttpRequest, path: bytes, client: Downstream
    ) -> Answer | PendingAnswer | None:
        reads = request.method in (b"GET", b"HEAD")
        if path in (b"/healthz", b"/readyz", _MODELS) and not reads:
            raise _wrong_method("GET, HEAD")
        if path in (b"/healthz", b"/readyz"):
            return self._probe(needs_endpoint=path == b"/readyz")
        if path == _MODELS:
            return _answer_later(client, partial(self._list_models, request))
        if path.startswith(_MODELS + b"/") and reads:
            model = unquote(path.removeprefix(_MODELS + b"/"))
            return _answer_later(client, partial(self._show_model, request, model))
        return None

    def _body_of_other_call(self, request: HttpRequest, path: bytes) -> RequestBody:
        if response_id := stored_response_call(request.method, path, self.allowed):
            return RequestBody(response_id=response_id)
        if path in self.allowed:
            return request_body_if_any(request.body, self.director.allows_peers)
        if path in INFERENCE_PATHS:
            raise _wrong_method("POST")
        raise Refusal(404, "unknown_path", "This path is not served.")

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

    async def _refuse_unserved(self, request: HttpRequest, exchange: Exchange) -> Answer:
        """The key is checked first, or the refusal would tell anyone which models exist."""
        backends, model = self.director.backends, exchange.request.model
        try:
            await visible_models(request, backends, self.fetcher)
        except Refusal as refusal:
            return exchange.refused(refusal)
        unknown = backends.is_unknown_model(model)
        return exchange.refused(_unknown_model(model) if unknown else no_endpoint())


def _model_object(card: ModelCard) -> dict[str, object]:
    return {"object": "model", "created": 0, "owned_by": "", **msgspec.to_builtins(card)}


def _unknown_model(model: str) -> Refusal:
    return Refusal(404, "model_not_found", f"The model `{model[:256]}` does not exist.")


def _wrong_method(allowed: str) -> Refusal:
    message = f"This path takes only {allowed}."
    return Refusal(405, "method_not_allowed", message, f"allow: {allowed}\r\n".encode())
