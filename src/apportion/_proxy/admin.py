"""The operator's listeners: metrics, and on loopback the endpoints and the scores behind picks."""

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from apportion._proxy.balancer import Balancer
from apportion._proxy.http.answers import Refusal
from apportion._proxy.metrics import Metrics
from apportion._proxy.prompts import read_query
from apportion._route.values import Request


def metrics_app(metrics: Metrics, max_body_bytes: int) -> web.Application:
    async def show_metrics(_: web.Request) -> web.Response:
        page = generate_latest(metrics.registry)
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application(client_max_size=max_body_bytes)
    app.router.add_get("/metrics", show_metrics)
    return app


def add_private_pages(app: web.Application, balancer: Balancer) -> None:
    """These have no key, and tell the backends' addresses and whether a prompt was sent."""
    roster = balancer.roster

    async def show_endpoints(_: web.Request) -> web.Response:
        return _json(
            {
                name: {
                    "url": backend.target.address.url,
                    "state": backend.health.state,
                    "models": sorted(backend.models),
                    "labels": dict(backend.target.labels),
                    "in_flight": roster.picker.in_flight(name),
                    "backlog_tokens": backend.backlog_tokens,
                    "gauges": backend.gauges,
                }
                for name, backend in sorted(roster.backends.items())
            }
        )

    async def show_picks(_: web.Request) -> web.Response:
        return _json(
            [
                {"endpoint": p.endpoint, "uncached_tokens": p.uncached_tokens, "scores": p.scores}
                for p in reversed(balancer.recent)
            ]
        )

    async def show_scores(request: web.Request) -> web.Response:
        try:
            query = read_query(await request.read())
        except Refusal as refusal:
            answer = refusal.answer
            return web.json_response(body=answer.body, status=answer.status)
        return _json(balancer.scores(Request(query.model, query.prompt, request.headers)))

    app.router.add_get("/endpoints", show_endpoints)
    app.router.add_get("/picks", show_picks)
    app.router.add_post("/scores", show_scores)


def _json(value: object) -> web.Response:
    return web.json_response(body=msgspec.json.format(msgspec.json.encode(value)) + b"\n")
