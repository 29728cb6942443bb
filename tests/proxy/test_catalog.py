"""Which endpoint serves which model, and how the policy sees requests."""

import asyncio
import json

import pytest

from tests.proxy.backend import holds, sized
from tests.proxy.rig import PROMPT
from tests.proxy.wire import get, request, until
from tests.route.builders import config, plugin


async def served_by(rig, model):
    return {(await rig.complete(model=model)).endpoint for _ in range(30)}


async def test_a_request_goes_only_to_endpoints_with_its_model_and_the_union_is_listed(rig):
    one, two = await rig.backend(models=["base", "lora"]), await rig.backend(models=["base", "big"])
    await rig.start(one, two)
    assert await served_by(rig, "lora") == {one.name}
    assert await served_by(rig, "base") == {one.name, two.name}
    listing = await rig.ask(get("/v1/models"))
    assert [card["id"] for card in listing.json["data"]] == ["base", "big", "lora"]
    assert b"/srv/weights" not in listing.body


async def test_a_model_that_nobody_serves_is_404_until_an_endpoint_loads_it(rig):
    backend = await rig.behind_proxy()
    assert (await rig.complete(model="lora")).error == (404, "model_not_found")
    assert backend.calls == []
    backend.models = ["m", "lora"]
    await rig.expect("models", {backend.url: ["lora", "m"]})
    assert (await rig.complete(model="lora")).status == 200


async def test_an_alias_and_an_adapter_named_with_its_base_are_routed(rig):
    aliased = await rig.backend(models=sized(b'{"data": [{"id": "a", "aliases": ["short"]}]}'))
    adapted, plain = await rig.backend(models=["base", "sql"]), await rig.backend(models=["base"])
    await rig.start(aliased, adapted, plain)
    assert await served_by(rig, "short") == {aliased.name}
    assert await served_by(rig, "base:sql") == {adapted.name}
    assert (await rig.complete(model="base:other")).error == (404, "model_not_found")


@pytest.mark.parametrize("spelling", ["org/m", "org%2Fm"])
async def test_one_model_is_shown_by_its_id(rig, spelling):
    await rig.start(await rig.backend(models=["org/m"]))
    assert (await rig.ask(get(f"/v1/models/{spelling}"))).json["id"] == "org/m"
    assert (await rig.ask(get("/v1/models/org"))).error == (404, "model_not_found")


@pytest.mark.parametrize("models", [None, []], ids=["no page", "empty page"])
async def test_an_endpoint_that_lists_no_model_serves_any(rig, models):
    silent, listing = await rig.backend(models=models), await rig.backend()
    await rig.start(silent, listing)
    assert await served_by(rig, "anything") == {silent.name}
    assert await served_by(rig, "m") == {silent.name, listing.name}


async def test_a_model_whose_endpoint_is_down_is_503_and_not_404(rig):
    dying, other = await rig.backend(), await rig.backend(models=["other"])
    await rig.start(dying, other)
    dying.stop()
    await rig.expect("state", {dying.url: "down", other.url: "up"})
    assert (await rig.complete()).error == (503, "no_endpoint")


@pytest.mark.parametrize(("key", "models"), [("secret", ["m"]), ("wrong", [])])
async def test_models_are_read_with_the_key(rig, caplog, key, models):
    backend = await rig.backend(key="secret")
    await rig.start(backend, endpoint_key=key)
    assert await rig.endpoints("models") == {backend.url: models}
    assert ("see --endpoint-key" in caplog.text) == (not models)
    assert key not in caplog.text


async def test_the_turns_of_each_chat_stay_on_one_endpoint(rig):
    await rig.start(*[await rig.backend() for _ in range(4)])
    homes = set()
    for chat in range(12):
        messages, used = [], set()
        for turn in range(4):
            messages.append({"role": "user", "content": f"chat {chat}, turn {turn}. " * 40})
            body = json.dumps({"messages": messages, "model": "m"}, indent=turn).encode()
            used.add((await rig.ask(request(body, "/v1/chat/completions"))).endpoint)
            messages.append({"content": "Yes.", "role": "assistant"})
        assert len(used) == 1
        homes |= used
    assert len(homes) > 1


async def test_a_burst_of_one_prompt_is_spread(rig):
    backends = [await rig.backend(holds) for _ in range(8)]
    await rig.start(*backends)
    data = request({"prompt": PROMPT, "stream": True})
    await asyncio.gather(*(rig.connect(data) for _ in range(64)))
    await until(lambda: sum(len(backend.calls) for backend in backends) == 64)
    assert max(len(backend.calls) for backend in backends) <= 10


async def test_an_llm_d_config_sees_labels_and_session_tokens(rig, tmp_path):
    backends = [await rig.backend() for _ in range(3)]
    listed = [
        {"url": backend.url, "name": tier + str(n), "labels": {"tier": tier}}
        for n, (backend, tier) in enumerate(zip(backends, ["gold", "gold", "tin"], strict=True))
    ]
    gold = plugin("by-label", label="tier", validValues=["gold"])
    (tmp_path / "endpoints").write_text(json.dumps({"endpoints": listed}))
    (tmp_path / "config").write_text(json.dumps(config(gold, "session-affinity-scorer")))
    await rig.start(endpoints_file=tmp_path / "endpoints", config=tmp_path / "config")
    assert await served_by(rig, "m") == {"gold0", "gold1"}
    first = await rig.complete()
    again = request(None, "/v1/completions", f"X-Session-Token: {first.headers['x-session-token']}")
    assert {(await rig.ask(again)).endpoint for _ in range(20)} == {first.endpoint}
