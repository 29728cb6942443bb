"""The controller's own HTTP server: /metrics, /healthz and /readyz."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from apportion._kube.client import KubeClient
from apportion._model.errors import InputError


class RequestMetrics(Collector):
    """Register this to export a client's count of requests."""

    def __init__(self, client: KubeClient) -> None:
        self._answers = client.transport.answers

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(
            "apportion_api_requests", "Requests the API server answered.", labels=["method", "code"]
        )
        for (method, code), count in sorted(self._answers.items()):
            family.add_metric([method, str(code)], count)
        yield family


@asynccontextmanager
async def serve_monitoring(
    metrics_text: Callable[[], Awaitable[bytes]],
    why_not_ready: Callable[[], str],
    host: str,
    port: int,
) -> AsyncIterator[int]:
    """Serve for the length of the block, and give the port.

    /healthz shows only that the event loop turns: a restart would not cure a lost API server.
    """

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=await metrics_text(), headers=headers)

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        problem = why_not_ready()
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ok'}\n")

    app = web.Application()
    app.add_routes(web.get(f"/{page.__name__}", page) for page in (metrics, healthz, readyz))
    async with serve(app, host, port) as bound:
        yield bound


@asynccontextmanager
async def serve(
    app: web.Application, host: str, port: int, tls: ssl.SSLContext | None = None, drain: float = 1
) -> AsyncIterator[int]:
    """Give the port. When the block ends, requests have `drain` seconds to finish."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=drain)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot listen on {host}:{port}: {error}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
