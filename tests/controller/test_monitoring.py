"""Logs and the monitoring server."""

import json
import logging

import aiohttp
import pytest

from apportion._controller.logs import JsonFormatter
from apportion._controller.metrics import Metrics
from apportion._controller.monitoring import RequestMetrics, serve_monitoring
from apportion._kube.resources import CONFIG_MAPS, Key
from apportion._model.errors import InputError
from tests.kube.faults import scripted


def test_a_log_record_is_one_line_of_json_with_its_extra_fields():
    fields = {"msg": "a\n\x1b[31m", "levelname": "INFO", "object": "lab/train", "replicas": 2}
    line = JsonFormatter().format(logging.makeLogRecord(fields))
    entry = json.loads(line)
    assert line.isprintable()
    assert entry.pop("time").endswith("+00:00")
    assert entry == {
        "level": "info",
        "message": "a\n\x1b[31m",
        "object": "lab/train",
        "replicas": 2,
    }


async def test_the_monitoring_server_reports_health_readiness_and_metrics():
    served, problems = Metrics(), ["", "listing pods"]
    async with (
        scripted({}) as (client, _),
        serve_monitoring(served.text, problems.pop, "127.0.0.1", 0) as port,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session,
    ):

        async def get(path):
            async with session.get(path) as response:
                return response.status, await response.text()

        served.registry.register(RequestMetrics(client))
        await client.get(CONFIG_MAPS, Key("default", "a"))
        assert await get("/healthz") == (200, "ok\n")
        assert await get("/readyz") == (503, "listing pods\n")
        assert await get("/readyz") == (200, "ok\n")
        _, metrics = await get("/metrics")
        assert 'apportion_api_requests_total{code="200",method="GET"} 1.0' in metrics
        with pytest.raises(InputError, match="cannot listen"):
            async with serve_monitoring(served.text, str, "127.0.0.1", port):
                pass
