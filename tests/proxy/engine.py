"""A mock engine's KV events, published as vLLM does, and a mock of its render API."""

import asyncio
import json

import msgspec
import zmq
import zmq.asyncio

from tests.proxy.backend import sized
from tests.proxy.configs import config

BLOCK = 4


def precise(render_url=None, **events):
    producer = {"tokenProcessorConfig": {"blockSizeTokens": BLOCK}, "kvEventsConfig": events}
    reader = {"prefixMatchInfoProducerName": "precise-prefix-cache-producer"}
    tokens = {"modelName": "base", "vllm": {"url": render_url}}
    return config(
        *[{"type": "token-producer", "parameters": tokens}] * bool(render_url),
        {"type": "precise-prefix-cache-producer", "parameters": producer},
        {"type": "prefix-cache-scorer", "parameters": reader},
        profile=["prefix-cache-scorer"],
    )


async def renders(call):
    """Each character of the prompt is a token."""
    body = json.loads(call.body)
    if call.target == "/v1/completions/render":
        rendered = [{"token_ids": list(body["prompt"].encode())}]
    else:
        rendered = {"token_ids": list(body["messages"][0]["content"].encode())}
    call.write(sized(json.dumps(rendered).encode()))


def hashes(text):
    return [hash(text[:end]) % 2**64 for end in range(BLOCK, len(text) + 1, BLOCK)]


def stored(text, after=""):
    """The event for the blocks of `text`, which follows the text `after`."""
    own = hashes(after + text)[len(after) // BLOCK :]
    return ["BlockStored", own, hashes(after)[-1] if after else None, list(text.encode()), BLOCK]


def removed(text, after=""):
    return ["BlockRemoved", hashes(after + text)[len(after) // BLOCK :]]


class Engine:
    def __init__(self, topic=b"kv@pod@base"):
        self.topic = topic
        self.history = []
        self._context = zmq.asyncio.Context()
        self._replaying = None

    def bind(self, host="127.0.0.1", port=0):
        self._socket, self.port = self._bound(zmq.XPUB, host, port)
        return self

    def connect(self, address):
        self._socket = self._context.socket(zmq.XPUB)
        self._socket.connect(address)
        return self

    def replay(self, host="127.0.0.1", port=0):
        socket, self.replay_port = self._bound(zmq.ROUTER, host, port)
        self._replaying = asyncio.create_task(self._replay(socket))
        return self

    async def subscribed(self, topic=b"kv@"):
        while await asyncio.wait_for(self._socket.recv(), 20) != b"\x01" + topic:
            pass

    async def publish(self, *events, lost=False, payload=None):
        number = len(self.history).to_bytes(8)
        self.history.append([self.topic, number, payload or msgspec.msgpack.encode([1.5, events])])
        if not lost:
            await self._socket.send_multipart(self.history[-1])

    def stop(self):
        if self._replaying:
            self._replaying.cancel()
        self._context.destroy(linger=0)

    def _bound(self, kind, host, port):
        socket = self._context.socket(kind)
        socket.bind(f"tcp://{host}:{port or '*'}")
        return socket, int(socket.last_endpoint.rpartition(b":")[2])

    async def _replay(self, socket):
        while True:
            client, _, first = await socket.recv_multipart()
            for frames in [*self.history[int.from_bytes(first) :], [b"", b"\xff" * 8, b""]]:
                await socket.send_multipart([client, b"", *frames])
