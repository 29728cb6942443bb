"""Calls about a stored response, which only one server has."""

import asyncio
import json
from uuid import uuid4

import pytest

from tests.proxy.backend import END, STREAM, holds, sized
from tests.proxy.wire import chunk, get, request, until


class Store:
    """Serves the Responses API from its own memory, as vLLM does."""

    def __init__(self):
        self.ids = set()

    async def __call__(self, call):
        body = json.loads(call.body or "{}")
        named = [*call.target.split("/")[3:4], body.get("previous_response_id")][0]
        if named and named not in self.ids:
            call.write(sized(b"not stored here", 404))
            return
        self.ids.add(made := f"resp_{uuid4().hex}")
        response = json.dumps({"output": [{"id": "msg_1"}], "id": made}).encode()
        if not body.get("stream"):
            call.write(sized(response))
            return
        call.write(STREAM + chunk(b'data: {"response": ' + response[:-20]))
        await asyncio.sleep(0.01)
        call.write(chunk(response[-20:] + b"}\n\n") + END)


async def respond(rig, **fields):
    return await rig.ask(request({"prompt": None, "input": uuid4().hex} | fields, "/v1/responses"))


def id_in(reply):
    value = json.loads(reply.body.removeprefix(b"data: "))
    return value.get("response", value)["id"]


async def stores(rig, count=6):
    backends = [await rig.backend(Store()) for _ in range(count)]
    await rig.start(*backends)
    return backends


@pytest.mark.parametrize("streamed", [False, True])
async def test_each_follow_up_goes_straight_to_the_server_that_has_the_response(rig, streamed):
    backends = await stores(rig)
    reply = first = await respond(rig, stream=streamed)
    for _ in range(8):
        reply = await respond(rig, stream=streamed, previous_response_id=id_in(reply))
        assert (reply.status, reply.endpoint) == (200, first.endpoint)
    assert sum(len(backend.calls) for backend in backends) == 9


async def test_the_other_calls_about_a_response_go_there_too(rig):
    backends = await stores(rig)
    first = await respond(rig)
    path = f"/v1/responses/{id_in(first)}"
    for method, rest in [("GET", ""), ("GET", "/input_items"), ("POST", "/cancel"), ("DELETE", "")]:
        reply = await rig.ask(request(b"", path + rest, method=method))
        assert (reply.status, reply.endpoint) == (200, first.endpoint)
    for other in (path + "/more", "/v1/responses/..", "/v1/responses/../models/cancel"):
        assert (await rig.ask(get(other))).error == (404, "unknown_path")
    assert sum(len(backend.calls) for backend in backends) == 5


async def test_a_response_from_before_a_restart_is_found_and_nobody_is_blamed(rig):
    backends = await stores(rig)
    for backend in backends * 2:
        backend.serve.ids.add(old := f"resp_{uuid4().hex}")
        assert (await respond(rig, previous_response_id=old)).endpoint == backend.name
    assert set((await rig.endpoints("state")).values()) == {"up"}
    calls = sum(len(backend.calls) for backend in backends)
    await respond(rig, previous_response_id=old)
    assert sum(len(backend.calls) for backend in backends) == calls + 1
    reply = await respond(rig, previous_response_id="resp_never")
    assert (reply.status, reply.body) == (404, b"not stored here")


async def test_a_follow_up_is_told_to_try_again_while_its_server_is_down(rig):
    backends = await stores(rig, 2)
    first = await respond(rig)
    home, other = sorted(backends, key=lambda backend: backend.name != first.endpoint)
    home.stop()
    for _ in range(2):
        assert (await respond(rig, previous_response_id=id_in(first))).error == (503, "no_endpoint")
    assert other.calls == []


async def test_the_events_before_a_token_are_relayed_but_are_not_the_first_token(rig):
    backend = await rig.behind_proxy(holds)
    wire = await rig.connect(request({"stream": True, "prompt": "x" * 4000}, "/v1/responses"))
    await until(lambda: backend.calls)
    backend.calls[0].write(STREAM + chunk(b'data: {"type": "response.created"}\n\n'))
    await wire.head()
    assert await rig.endpoints("backlog_tokens") == {backend.url: 1000}
    backend.calls[0].write(chunk(b'data: {"type": "response.output_text.delta"}\n\n'))
    await rig.expect("backlog_tokens", {backend.url: 0})
