"""The Grafana dashboard's queries, put to a real Prometheus that scrapes the router."""

import json
import math
import re
import subprocess
from contextlib import suppress
from urllib.parse import urlencode

import pytest

from harness.machine import ROOT, free_port, program
from tests.proxy.backend import END, STREAM, sends, sized
from tests.proxy.configs import written
from tests.proxy.engine import Engine, precise, stored
from tests.proxy.program import started
from tests.proxy.wire import ask, chunk, get, request, until

pytestmark = pytest.mark.server
DASHBOARD = json.loads((ROOT / "deploy/grafana/router.json").read_text())
GAUGES = b"vllm:num_requests_waiting 0\nvllm:kv_cache_usage_perc 0.25\n"
USAGE = b'data: {"usage": {"prompt_tokens": 8, "prompt_tokens_details": {"cached_tokens": 4}}}\n\n'


def start_prometheus(rig, folder):
    target = {
        "job_name": "router",
        "static_configs": [{"targets": [str(rig.proxy.admin_listening)]}],
    }
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [target]}
    port, quiet = free_port(), subprocess.DEVNULL
    command = [
        program("prometheus"),
        f"--config.file={written(folder / 'prometheus.yml', config)}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    rig.enter_context(started(command, stdout=quiet, stderr=quiet))
    return port


async def series(port, query):
    for name, value in {"$model": "m", "$endpoint": ".*", "$__rate_interval": "1m"}.items():
        query = query.replace(name, value)
    reply = await ask(port, get(f"/api/v1/query?{urlencode({'query': query})}"))
    assert reply.status != 400, reply.body
    found = reply.json["data"]["result"] if reply.status == 200 else []
    return [each for each in found if math.isfinite(float(each["value"][1]))]


async def test_every_query_has_an_answer_with_the_labels_that_its_legend_names(rig, tmp_path):
    engine = Engine().bind()
    rig.callback(engine.stop)
    backend = await rig.backend(metrics=sized(GAUGES))
    config = precise(podDiscoveryConfig={"socketPort": engine.port})
    await rig.start(backend, config=written(tmp_path / "config", config))
    port = start_prometheus(rig, tmp_path)
    labels_by_query = {
        target["expr"]: re.findall(r"{{(\w+)}}", target["legendFormat"])
        for panel in DASHBOARD["panels"]
        for target in panel["targets"]
    }
    for variable in DASHBOARD["templating"]["list"][1:]:
        name, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        labels_by_query[name] = [label]

    async def all_are_answered():
        await engine.publish(stored("aaaa"))
        await rig.ask(request(b"{"))
        for reply in (sized(status=500), STREAM + chunk(USAGE) + END):
            backend.serve = sends(reply)
            await rig.complete(stream=True)
        with suppress(ConnectionRefusedError):
            for query, labels in list(labels_by_query.items()):
                found = await series(port, query)
                if not (found and all(set(labels) <= each["metric"].keys() for each in found)):
                    return False
                del labels_by_query[query]
        return not labels_by_query

    with suppress(TimeoutError):
        await until(all_are_answered, 60, pause=0.2)
    assert list(labels_by_query)[:1] == []
    hits = next(each for each in DASHBOARD["panels"] if "as servers report" in each["title"])
    (found,) = await series(port, hits["targets"][0]["expr"])
    assert float(found["value"][1]) == pytest.approx(0.5)
