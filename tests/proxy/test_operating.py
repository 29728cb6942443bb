"""What an operator sees and does: decisions, the access log, reloading, draining and metrics."""

import asyncio
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from apportion._proxy.usage import find_usage
from tests.proxy.backend import END, STREAM, holds, sends, sized
from tests.proxy.configs import config, listing, metric, reaches, written
from tests.proxy.rig import PROMPT
from tests.proxy.wire import chunk, get, request, until

USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 7,
    "prompt_tokens_details": {"cached_tokens": 64},
}


def only(tier):
    selector = {"type": "label-selector-filter", "parameters": {"matchLabels": {"tier": tier}}}
    return config(selector, profile=["label-selector-filter"])


async def decision(rig, reply):
    return (await rig.admin(get(f"/requests/{reply.headers['x-apportion-request-id']}"))).json


async def test_an_id_shows_the_time_the_candidates_and_each_scorers_part(rig, tmp_path):
    scorers = ["prefix-cache-scorer", "active-request-scorer"]
    weighted = config(*scorers, profile=scorers)
    weighted["schedulingProfiles"][0]["plugins"][0]["weight"] = 3
    home, other = await rig.fleet(config=written(tmp_path / "config", weighted))
    shown = await decision(rig, await rig.complete(prompt=PROMPT))
    assert abs(datetime.fromisoformat(shown["time"]) - datetime.now(UTC)) < timedelta(seconds=30)
    assert (shown["endpoint"], shown["model"], shown["status"]) == (home.name, "m", 200)
    (attempt,) = shown["attempts"]
    assert attempt["profiles"]["default"]["scores"] == {
        "prefix-cache-scorer": {home.name: 3, other.name: 0},
        "active-request-scorer": {home.name: 1, other.name: 1},
    }
    assert PROMPT[:20] not in json.dumps(shown)


async def test_a_retried_and_a_refused_request_can_be_looked_up_until_they_are_old(rig):
    home, other = await rig.fleet(recent_requests=2)
    home.serve = sends(sized(status=500))
    retried = await rig.complete(prompt=PROMPT)
    attempts = (await decision(rig, retried))["attempts"]
    assert [(each["endpoint"], each["failure"]) for each in attempts] == [
        (home.name, "it answered 500"),
        (other.name, None),
    ]
    for bad, code in (
        (request(b"{"), "invalid_json"),
        (request({"model": "x"}), "model_not_found"),
    ):
        assert (await decision(rig, await rig.ask(bad)))["error"] == code
    assert (await decision(rig, retried))["error"]["code"] == "unknown_request"
    assert [each["status"] for each in (await rig.admin(get("/requests"))).json] == [404, 400]


@pytest.mark.parametrize(("given", "kept"), [("a/b c", False), ("x" * 129, False), ("a/b", True)])
async def test_a_clients_own_id_is_used_if_it_is_plain(rig, given, kept):
    backend = await rig.behind_proxy()
    reply = await rig.ask(request({}, "/v1/completions", f"X-Request-Id: {given}"))
    assert (reply.headers["x-apportion-request-id"] == given) is kept
    assert backend.calls[0].headers["x-request-id"] == given
    assert (await decision(rig, reply))["status"] == 200


async def test_the_access_log_shows_shared_prefixes_and_no_prompt_and_simulate_reads_it(
    rig, tmp_path
):
    path = tmp_path / "access.jsonl"
    await rig.behind_proxy(sends(sized(json.dumps({"usage": USAGE}).encode())), access_log=path)
    system = "secret " * 1024  # 28 blocks
    for prompt in (system + "a" * 1024, system + "b" * 1024, "c" + system):
        await rig.complete(prompt=prompt)
    await rig.ask(get("/unknown?key=secret"))
    await until(lambda: path.read_text().count("\n") == 4)
    assert "secret" not in path.read_text()
    first, second, third, refused = map(json.loads, path.read_text().splitlines())
    assert (first["input_length"], first["output_length"], first["cached_tokens"]) == (2048, 7, 64)
    assert first["hash_ids"][:28] == second["hash_ids"][:28]
    assert len({*first["hash_ids"], *second["hash_ids"], *third["hash_ids"]}) == 28 + 4 + 4 + 29
    assert (refused["status"], refused["path"]) == (404, "/unknown")

    command = [sys.executable, "-m", "apportion", "simulate", f"--trace={path}", "--replicas=1"]
    replayed = await asyncio.to_thread(subprocess.check_output, [*command, "-o", "json"])
    first_run = json.loads(replayed)["policies"][0]
    assert first_run["tokenHitRate"] == pytest.approx(28 * 64 / (2048 + 2048 + 1793))

    path.rename(tmp_path / "rotated.jsonl")
    await rig.complete()
    await until(lambda: path.exists() and path.read_text().count("\n") == 1)


async def test_an_access_log_that_cannot_be_written_stops_no_request(rig, tmp_path):
    path = tmp_path / "access.jsonl"
    await rig.behind_proxy(access_log=path)
    path.unlink()
    path.mkdir()
    assert (await rig.complete()).status == 200
    await until(reaches(rig, "access_log_dropped_total", 1))


async def test_a_changed_config_drops_no_request_and_a_broken_one_is_refused(rig, tmp_path, caplog):
    old, new = await rig.backend(), await rig.backend()
    endpoints = listing(tmp_path / "list", old=(old, {"tier": "a"}), new=(new, {"tier": "b"}))
    path = written(tmp_path / "config", only("a"))
    await rig.start(endpoints_file=endpoints, config=path)
    old.serve = sends(STREAM + chunk(b"one"))
    stream = await rig.connect(request({"stream": True}))
    await stream.head()
    old.serve, served = sends(sized()), []

    async def keep_asking():
        while "new" not in served:
            served.append((await rig.complete()).endpoint)

    written(path, only("b"))
    await asyncio.wait_for(keep_asking(), 10)
    old.calls[0].write(chunk(b"two") + END)
    assert await stream.rest() == b"onetwo"

    path.write_text(json.dumps(only("a")).replace("matchLabels", "matchLabel"))
    await until(reaches(rig, "config_refused", 1))
    assert "matchLabel: unknown parameter" in caplog.text
    assert (await rig.complete()).endpoint == "new"
    written(path, only("a"))
    await until(reaches(rig, "config_refused", 0))
    assert (await rig.complete()).endpoint == "old"
    assert await metric(rig, "config_reloads_total") == 2


async def test_a_backend_that_leaves_is_draining_until_its_last_reply_ends(rig, tmp_path, caplog):
    leaver, stayer = await rig.backend(holds), await rig.backend()
    await rig.start(endpoints_file=listing(tmp_path / "list", leaver=(leaver, {})))
    wire = await rig.connect(request())
    await until(lambda: leaver.calls)
    listing(tmp_path / "list", stayer=(stayer, {}))
    await rig.expect("state", {leaver.url: "draining", stayer.url: "up"})
    assert await metric(rig, "in_flight", endpoint="leaver") == 1
    assert await metric(rig, "endpoint_draining", endpoint="leaver") == 1
    assert (await rig.complete()).endpoint == "stayer"
    leaver.calls[0].write(sized())
    assert (await wire.reply()).endpoint == "leaver"
    await rig.expect("state", {stayer.url: "up"})
    await until(lambda: "has drained" in caplog.text)


async def test_a_configs_file_discovery_names_the_endpoints(rig, tmp_path):
    backend = await rig.backend()
    entry = {"name": "vllm-0", "address": "127.0.0.1", "port": str(backend.port)}
    path = written(tmp_path / "list", {"endpoints": [entry]})
    discovery = {"type": "file-discovery", "parameters": {"path": str(path)}}
    await rig.start(config=written(tmp_path / "config", config(discovery)))
    assert (await rig.complete()).endpoint == "vllm-0"


async def test_tokens_and_cache_hits_are_counted_by_model_and_endpoint(rig):
    usage = b"data: %b\n\n" % json.dumps({"usage": USAGE}).encode()
    backend = await rig.backend(holds, models=("m", "n"))
    await rig.start(backend)
    for model, pieces in (("m", [usage[:30], usage[30:]]), ("m", [usage]), ("n", [b"a\n\n"] * 3)):
        backend.calls.clear()
        wire = await rig.connect(request({"model": model, "prompt": "x" * 1024, "stream": True}))
        await until(lambda: backend.calls)
        backend.calls[0].write(STREAM + chunk(pieces[0]))
        await wire.head()
        backend.calls[0].write(b"".join(map(chunk, pieces[1:])) + END)
        await wire.rest()
    names = ("prompt_tokens", "output_tokens", "cached_tokens", "expected_cached_tokens")
    for model, counts in {"m": [200, 14, 128, 100], "n": [256, 3, None, 0]}.items():
        labels = {"model": model, "endpoint": backend.name}
        assert [await metric(rig, f"{name}_total", **labels) for name in names] == counts
    for name in ("queue", "first_token", "duration"):
        assert await metric(rig, f"{name}_seconds_bucket", model="m", le="+Inf") == 2


@pytest.mark.parametrize(
    ("reply", "counts"),
    [
        ({"usage": USAGE}, (100, 64, 7)),
        (
            {"usage": {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 0}}},
            (9, 0, None),
        ),
        (
            {"usage": {"input_tokens": 2, "cache_read_input_tokens": 8, "output_tokens": 1}},
            (10, 8, 1),
        ),
        ({"text": json.dumps({"usage": USAGE}), "usage": None}, (None, None, None)),
    ],
)
def test_usage_is_read_in_each_apis_shape_and_not_from_generated_text(reply, counts):
    usage = find_usage(json.dumps(reply).encode())
    assert (usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens) == counts


def test_a_stream_that_begins_with_its_input_and_ends_with_its_output_has_both():
    start = find_usage(b'data: {"message": {"usage": {"input_tokens": 5, "output_tokens": 1}}}')
    usage = find_usage(b'data: {"usage": {"output_tokens": 9}}', start)
    assert (usage.prompt_tokens, usage.completion_tokens) == (5, 9)


async def test_a_reply_whose_head_repeats_is_relayed_and_counted_like_the_first(rig):
    reply = sized(json.dumps({"usage": USAGE}).encode(), 200, "X-Served-By: a")
    await rig.behind_proxy(sends(reply))
    wire, asking = await rig.connect(), request({}, "/v1/completions", "X-Request-Id: same")
    first, second = await wire.ask(asking), await wire.ask(asking)
    assert (first, list(first.headers)) == (second, list(second.headers))
    names = ("replies_total", "cached_tokens_total", "duration_seconds_count")
    assert [await metric(rig, name) for name in names] == [2, 128, 2]
