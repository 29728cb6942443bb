"""The operator's listeners: metrics, and on loopback the endpoints and each request's decision."""

from itertools import islice

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from apportion._proxy.director import Director
from apportion._proxy.http.answers import Refusal
from apportion._proxy.request_body import read_request_body
from apportion._route.values import Request

_LISTED = 100


def admin_app(director: Director, max_body_bytes: int, *, private: bool) -> web.Application:
    """`private` pages have no key, and tell backends' addresses and which prompts were sent."""
    backends = director.backends

    async def show_metrics(_: web.Request) -> web.Response:
        page = generate_latest(director.metrics.registry)
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def show_endpoints(_: web.Request) -> web.Response:
        endpoints = {
            name: {
                "url": backend.spec.address.url,
                "state": backend.state,
                "models": sorted(backend.models),
                "labels": dict(backend.spec.labels),
                "in_flight": backend.in_flight,
                "backlog_tokens": backend.backlog_tokens,
                "gauges": backend.metrics,
            }
            for name, backend in sorted(backends.shown().items())
        }
        return _json(endpoints)

    async def show_picks(_: web.Request) -> web.Response:
        made = (each for record in reversed(director.recent) for each in record.attempts[::-1])
        picks = [
            {"endpoint": p.endpoint, "uncached_tokens": p.uncached_tokens, "scores": p.scores}
            for p in (attempt.pick for attempt in islice(made, _LISTED))
        ]
        return _json(picks)

    async def show_requests(_: web.Request) -> web.Response:
        latest = islice(reversed(director.recent), _LISTED)
        return _json([record.summary(director.epoch) for record in latest])

    async def show_request(request: web.Request) -> web.Response:
        wanted = request.match_info["id"].encode(errors="replace")
        for record in reversed(director.recent):
            if record.id == wanted:
                return _json(record.summary(director.epoch) | {"attempts": record.decisions()})
        message = f"None of the last {len(director.recent)} requests has this id."
        return _refused(Refusal(404, "unknown_request", message))

    async def show_scores(request: web.Request) -> web.Response:
        try:
            body = read_request_body(await request.read())
        except Refusal as refusal:
            return _refused(refusal)
        return _json(director.scores(Request(body.model, body.prompt, request.headers)))

    app = web.Application(client_max_size=max_body_bytes)
    app.router.add_get("/metrics", show_metrics)
    if private:
        app.router.add_get("/endpoints", show_endpoints)
        app.router.add_get("/picks", show_picks)
        app.router.add_get("/requests", show_requests)
        app.router.add_get("/requests/{id:.+}", show_request)
        app.router.add_post("/scores", show_scores)
    return app


def _refused(refusal: Refusal) -> web.Response:
    return web.json_response(body=refusal.answer.body, status=refusal.answer.status)


def _json(value: object) -> web.Response:
    return web.json_response(body=msgspec.json.format(msgspec.json.encode(value)) + b"\n")
