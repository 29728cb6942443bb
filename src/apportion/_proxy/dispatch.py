"""What becomes of a request: an answer from the proxy, a refusal, or an exchange with a backend."""

import msgspec

from apportion._proxy.balancer import Balancer
from apportion._proxy.exchange import Client, Exchange
from apportion._proxy.http.answers import Answer, Refusal
from apportion._proxy.http.requests import HttpRequest
from apportion._proxy.metrics import Metrics
from apportion._proxy.paths import INFERENCE_PATHS, AllowList
from apportion._proxy.prompts import Query, read_query


class Dispatcher:
    def __init__(self, balancer: Balancer, allowed: AllowList, metrics: Metrics) -> None:
        self.metrics = metrics
        self.draining = False
        self._balancer = balancer
        self._allowed = allowed
        self._own_pages = {b"/healthz": self._health, b"/v1/models": self._models}

    def dispatch(self, request: HttpRequest, client: Client) -> Answer | Exchange:
        """Raises Refusal."""
        path = request.target.partition(b"?")[0]
        if path in INFERENCE_PATHS and request.method == b"POST":
            query = read_query(request.body)
        elif page := self._own_pages.get(path):
            if request.method not in (b"GET", b"HEAD"):
                raise _wrong_method("GET, HEAD")
            return page()
        elif path in self._allowed:
            query = _query_if_any(request)
        elif path in INFERENCE_PATHS:
            raise _wrong_method("POST")
        else:
            raise Refusal(404, "unknown_path", "This path is not served.")
        return Exchange(client, request, query, self._balancer, self.metrics)

    def _health(self) -> Answer:
        states = [backend.health.state for backend in self._balancer.roster.backends.values()]
        report = {
            "status": "draining" if self.draining else "ok",
            "endpoints": len(states),
            "up": states.count("up"),
        }
        return Answer(503 if self.draining else 200, msgspec.json.encode(report))

    def _models(self) -> Answer:
        cards = [
            {"object": "model", "created": 0, "owned_by": ""} | msgspec.to_builtins(card)
            for _, card in sorted(self._balancer.roster.models.items())
        ]
        return Answer(200, msgspec.json.encode({"object": "list", "data": cards}))


def _wrong_method(allowed: str) -> Refusal:
    message = f"This path takes only {allowed}."
    return Refusal(405, "method_not_allowed", message, f"allow: {allowed}\r\n".encode())


def _query_if_any(request: HttpRequest) -> Query:
    """The body on a path that the user allowed may be anything, such as a form with audio."""
    try:
        return read_query(request.body)
    except Refusal:
        return Query()
