"""The official OpenAI client, the router's process, and two real model servers."""

import asyncio
import subprocess

import openai
import pytest

from harness.machine import free_port, program
from harness.small_model import model_file
from tests.proxy.program import Router, started
from tests.proxy.wire import ask, get, until

pytestmark = pytest.mark.server
SETTINGS = "--host 127.0.0.1 --metrics -c 1024 -np 1 -t 1 --alias smol --offline --no-warmup"


async def two_servers_behind_a_router(stack, folder):
    command = [program("llama-server"), "-m", model_file(), *SETTINGS.split()]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    ports = [free_port() for _ in range(2)]
    servers = {
        f"endpoint-{number}": stack.enter_context(started([*command, "--port", str(port)], **quiet))
        for number, port in enumerate(ports, 1)
    }
    endpoints = [f"--endpoint=http://127.0.0.1:{port}" for port in ports]
    router = await Router.start(stack, folder, *endpoints)

    async def loaded_and_scraped():
        assert [server.poll() for server in servers.values()] == [None, None]
        endpoints = (await ask(router.admin_port, get("/endpoints"))).json.values()
        return all(
            (each["state"], each["models"], each["gauges"]["running"], each["gauges"]["waiting"])
            == ("up", ["smol"], 0, 0)
            for each in endpoints
        )

    await until(loaded_and_scraped, 120)
    return router, servers, loaded_and_scraped


class Chat:
    def __init__(self, client, topic):
        self.client = client
        self.messages = [{"role": "system", "content": f"You teach {topic}. " * 8}]

    async def say(self, text):
        self.messages.append({"role": "user", "content": text})
        stream = await self.client.chat.completions.create(
            model="smol",
            messages=self.messages,
            max_tokens=8,
            temperature=0,
            stream=True,
            stream_options={"include_usage": True},
        )
        events = [event async for event in stream]
        pieces = [each.delta.content for event in events for each in event.choices]
        self.pieces = list(filter(None, pieces))
        self.usage = events[-1].usage
        self.endpoint = stream.response.headers["x-apportion-endpoint"]
        self.messages.append({"role": "assistant", "content": "".join(self.pieces)})


async def test_chats_stream_from_two_servers_and_a_follow_up_finds_its_cache(rig, tmp_path):
    router, servers, idle = await two_servers_behind_a_router(rig, tmp_path)
    client = openai.AsyncOpenAI(
        base_url=f"http://127.0.0.1:{router.port}/v1",
        api_key="unused",
        max_retries=0,
        http_client=openai.DefaultAsyncHttpxClient(trust_env=False),
    )
    rig.push_async_callback(client.close)
    assert [model.id async for model in client.models.list()] == ["smol"]
    with pytest.raises(openai.NotFoundError, match="The model `large` does not exist"):
        await client.chat.completions.create(model="large", messages=[])

    chats = [Chat(client, "geography"), Chat(client, "world capitals")]
    await asyncio.gather(*(chat.say("What is the capital of France?") for chat in chats))
    assert {chat.endpoint for chat in chats} == servers.keys()
    for chat in chats:
        assert len(chat.pieces) > 1
        assert "Paris" in "".join(chat.pieces)
        home, history = chat.endpoint, chat.usage.prompt_tokens
        await until(idle)
        await chat.say("And of Italy?")
        assert chat.endpoint == home
        assert chat.usage.prompt_tokens_details.cached_tokens >= history

    orphan, other = chats
    servers[orphan.endpoint].kill()
    await orphan.say("And of Spain?")
    assert orphan.endpoint == other.endpoint
