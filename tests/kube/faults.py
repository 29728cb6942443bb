"""Ways to make the API server misbehave on cue, and to wait for what follows."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.test_utils import TestServer

from apportion._kube.client import connect
from apportion._kube.connection import Connection
from apportion._kube.credentials import Stored


async def eventually(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


@asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        if task.cancel():
            with suppress(asyncio.CancelledError):
                await task


def config_map(name, namespace="default", **data):
    return {"metadata": {"namespace": namespace, "name": name}, "data": data}


def refusal(code, headers=None, **status):
    return web.json_response({"code": code, **status}, status=code, headers=headers)


def watch_body(*events):
    lines = (json.dumps({"type": kind, "object": obj}) + "\n" for kind, obj in events)
    return web.Response(text="".join(lines))


@asynccontextmanager
async def scripted(*answers, **options):
    """A client, and the requests that it made, of a server that gives these answers in turn.

    An answer is a dict, a response or a handler. After the last, the server says nothing.
    """
    requests, script = [], iter(answers)

    async def handle(request):
        await request.read()
        requests.append(request)
        answer = next(script, silence)
        answer = await answer(request) if callable(answer) else answer
        return web.json_response(answer) if type(answer) is dict else answer

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    async with TestServer(app, host="127.0.0.1") as server:
        connection = Connection(f"http://127.0.0.1:{server.port}", Stored())
        async with connect(connection, **options) as client:
            yield client, requests


async def silence(_):
    await asyncio.Event().wait()


class Relay:
    """A TCP link to a local port. While `cut`, it swallows bytes as a failed network does."""

    def __init__(self, port):
        self.cut = False
        self._target = port
        self._writers = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"https://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.close()
        await asyncio.sleep(0.01)

    async def _serve(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
        self._writers += [writer, far_writer]
        await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

    async def _pump(self, reader, writer):
        dead = False
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                dead = dead or self.cut
                if not dead:
                    writer.write(data)
        if not dead:
            writer.close()
