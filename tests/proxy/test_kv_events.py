"""The exact prefix index, fed over real ZeroMQ sockets."""

import json

import pytest

from apportion._model.errors import InputError
from apportion._proxy.server import Proxy
from apportion._proxy.settings import ProxySettings
from harness.machine import free_port
from tests.proxy.configs import metric, reaches, written
from tests.proxy.engine import Engine, precise, removed, renders, stored
from tests.proxy.wire import get, request, until


class Setting:
    """One backend, its engine and a tokenizer. A score is the share of a prompt that it holds."""

    def __init__(self, rig, folder):
        self.rig, self.config = rig, folder / "config"

    def engine(self, *topic):
        engine = Engine(*topic)
        self.rig.callback(engine.stop)
        return engine

    async def start(self, engine, **events):
        self.backend, self.tokenizer = await self.rig.backend(), await self.rig.backend(renders)
        if not events:
            ports = {
                "socketPort": engine.port,
                "replaySocketPort": getattr(engine, "replay_port", 0),
            }
            events = {"podDiscoveryConfig": ports}
        self.settings = precise(self.tokenizer.url, **events)
        await self.rig.start(self.backend, config=written(self.config, self.settings))
        if engine:
            await engine.subscribed()

    async def share(self, prompt, path="/v1/completions", **fields):
        await self.rig.ask(request({"prompt": prompt, **fields}, path))
        (share,) = (await self.rig.admin(get("/picks"))).json[0]["scores"].values()
        return share

    async def after(self, batches, result="applied"):
        await until(reaches(self.rig, "kv_events_total", batches, result=result))


@pytest.fixture
def setting(rig, tmp_path):
    return Setting(rig, tmp_path)


async def test_a_request_goes_to_the_engine_that_stored_its_tokens(rig, tmp_path):
    first = Engine().bind()
    second = Engine().bind("127.0.0.2", first.port)
    backends = [await rig.backend(), await rig.backend(host="127.0.0.2")]
    tokenizer = await rig.backend(renders)
    config = precise(tokenizer.url, podDiscoveryConfig={"socketPort": first.port})
    await rig.start(*backends, config=written(tmp_path / "config", config))
    for engine, text in ((first, "aaaabbbb"), (second, "aaaacccc")):
        rig.callback(engine.stop)
        await engine.subscribed()
        await engine.publish(stored(text))
    await until(reaches(rig, "kv_events_total", 2))
    for _ in range(4):
        assert (await rig.complete(prompt="aaaabbbb?")).endpoint == backends[0].name
        chat = request({"messages": [{"content": "aaaacccc?"}]}, "/v1/chat/completions")
        assert (await rig.ask(chat)).endpoint == backends[1].name
    assert json.loads(tokenizer.calls[0].body) == {"model": "base", "prompt": "aaaabbbb?"}
    assert json.loads(backends[0].calls[0].body)["model"] == "m"


async def test_stores_removals_and_clearing_are_followed_in_both_encodings(setting):
    engine = setting.engine().bind()
    await setting.start(engine)
    _, hashes, parent, tokens, _ = stored("ccccdddd", after="aaaabbbb")
    digests = [bytes(24) + each.to_bytes(8) for each in hashes]
    as_map = {"block_hashes": digests, "parent_block_hash": parent, "token_ids": tokens, "new": 1}
    await engine.publish(stored("aaaabbbb"), {"type": "BlockStored", **as_map}, ["Unknown", 1])
    await setting.after(1)
    assert await setting.share("aaaabbbbccccdddd") == 1
    assert await setting.share("aaaabbbbccccdddd", cache_salt="mine") == 0
    await engine.publish(removed("dddd", after="aaaabbbbcccc"))
    await setting.after(2)
    assert await setting.share("aaaabbbbccccdddd") == 0.75
    await engine.publish(["AllBlocksCleared"])
    await setting.after(3)
    assert await setting.share("aaaabbbbccccdddd") == 0


async def test_what_came_before_the_router_and_what_was_lost_are_replayed(setting):
    engine = setting.engine().bind().replay()
    await engine.publish(stored("aaaabbbb"), lost=True)
    await setting.start(engine)
    await setting.after(1)
    assert await setting.share("aaaabbbb") == 1
    await engine.publish(removed("bbbb", after="aaaa"), lost=True)
    await engine.publish(stored("cccc", after="aaaa"))
    await setting.after(3)
    assert [await setting.share(each) for each in ("aaaabbbb", "aaaacccc")] == [0.5, 1]


@pytest.mark.parametrize("how", ["lost", "invalid"])
async def test_after_a_batch_that_cannot_be_had_only_what_is_seen_again_counts(setting, how):
    engine = setting.engine().bind()
    await setting.start(engine)
    await engine.publish(stored("aaaabbbb"), stored("xxxx"))
    await engine.publish(removed("xxxx"), lost=how == "lost", payload=b"\x92\x01\x91\x90")
    await engine.publish(stored("yyyy"))
    await setting.after(2)
    assert await metric(setting.rig, "kv_events_total", result=how) == 1
    prompts = ("xxxx", "yyyy", "aaaabbbbcccc")
    assert [await setting.share(each) for each in prompts] == [0, 1, 0]
    await engine.publish(stored("cccc", after="aaaabbbb"))
    await setting.after(3)
    assert await setting.share("aaaabbbbccccdddd") == 0.75


async def test_an_engine_that_restarts_is_forgotten_even_if_its_numbers_follow_on(setting):
    engine = setting.engine().bind().replay()
    await setting.start(engine)
    await engine.publish(stored("aaaa"))
    await setting.after(1)
    engine.stop()
    await setting.after(1, "disconnected")
    assert await setting.share("aaaa") == 0
    again = setting.engine().replay(port=engine.replay_port)
    await again.publish(stored("bbbb"), lost=True)
    await again.bind(port=engine.port).subscribed()
    await again.publish(stored("cccc"))
    await setting.after(3)
    assert [await setting.share(each) for each in ("aaaa", "bbbb", "cccc")] == [0, 1, 1]


async def test_engines_may_connect_to_the_router_and_restart(setting):
    address = f"tcp://127.0.0.1:{free_port()}"
    await setting.start(None, zmqEndpoint=address, discoverPods=False)
    for number, text in enumerate(("aaaa", "bbbb"), 1):
        engine = setting.engine(b"kv@127.0.0.1:%d@base" % setting.backend.port).connect(address)
        await engine.subscribed()
        await engine.publish(stored(text))
        await setting.after(number)
    assert [await setting.share(each) for each in ("aaaa", "bbbb")] == [0, 1]
    written(setting.config, precise(setting.tokenizer.url, zmqEndpoint=address, topicFilter="kv"))
    await until(reaches(setting.rig, "config_reloads_total", 1))
    await engine.subscribed(b"kv")
    await engine.publish(stored("cccc"))
    await setting.after(3)
    second = ProxySettings(listen=None, endpoints=(setting.backend.url,), config=setting.config)
    with pytest.raises(InputError, match="zmqEndpoint: cannot listen on tcp://127"):
        async with Proxy(second).running():
            pass


async def test_the_index_outlasts_a_change_of_config_and_routing_outlasts_the_tokenizer(setting):
    engine, rig = setting.engine().bind(), setting.rig
    await setting.start(engine)
    await engine.publish(stored("aaaa"))
    await setting.after(1)
    setting.settings["schedulingProfiles"][0]["plugins"][0]["weight"] = 2
    written(setting.config, setting.settings)
    await until(reaches(rig, "config_reloads_total", 1))
    assert await setting.share("aaaa") == 2
    setting.tokenizer.stop()
    assert await setting.share("aaaa") == 0
    assert await setting.share(list(b"aaaa")) == 2
    assert (await metric(rig, "untokenized_total"), len(setting.backend.calls)) == (1, 3)
