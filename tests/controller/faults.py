"""A gateway between the controller and the API server, which misbehaves on cue."""

import asyncio
import json
import ssl
import threading
from contextlib import suppress

import aiohttp
from aiohttp import web

from tests.controller.cluster import NAMESPACE


class Gateway:
    """`faults` maps words in the path of a write to a function that answers in its place.

    The function gets a coroutine function that passes the request on and gives the real answer.
    """

    def __init__(self, cluster):
        self.faults = {}
        self.writes = []  # other than to the Lease
        self.lists = 0
        self.is_cut = False
        self.unavailable = set()  # API groups
        self._plane = cluster.plane
        self._token = cluster.plane.token_for(NAMESPACE, "apportion")
        self._tls = ssl.create_default_context()
        cluster.plane.authority.configure_trust(self._tls)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._watches = set()

    def __enter__(self):
        self._thread.start()
        port = self._call(self._start())
        config = json.loads(self._plane.write_kubeconfig("gateway", {}, NAMESPACE).read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{port}"}
        self.kubeconfig = self._plane.folder / "gateway.kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def later(self, coroutine):
        """From inside a fault, go on with something after the answer has been given."""
        self._background = asyncio.create_task(coroutine)

    def expire_watches(self):
        """End every watch with 410 Gone. How many there were."""
        return self._call(self._expire())

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    async def _start(self):
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return self._runner.addresses[0][1]

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()

    async def _expire(self):
        for upstream in self._watches:
            upstream.close()
        return len(self._watches)

    async def _handle(self, request):
        body = await request.read()
        if self.is_cut or any(f"/apis/{each}/" in request.path for each in self.unavailable):
            return web.Response(status=503)
        if "watch" in request.query:
            return await self._watch(request)

        async def send():
            async with await self._open(request, body) as answer:
                return web.Response(status=answer.status, body=await answer.read())

        if request.method == "GET":
            self.lists += "limit" in request.query
        elif "/leases" not in request.path:
            self.writes.append(f"{request.method} {request.path}")
            for words, fault in self.faults.items():
                if words in request.path:
                    return await fault(send)
        return await send()

    async def _watch(self, request):
        upstream = await self._open(request, None)
        response = web.StreamResponse(status=upstream.status)
        self._watches.add(upstream)
        with suppress(ConnectionError):
            await response.prepare(request)
            try:
                async for line in upstream.content.iter_any():
                    await response.write(line)
            except aiohttp.ClientError:
                await response.write(b'{"type":"ERROR","object":{"code":410}}\n')
            finally:
                self._watches.discard(upstream)
                upstream.close()
        return response

    def _open(self, request, body):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": request.content_type}
        url = f"{self._plane.server}{request.raw_path}"
        return self._session.request(request.method, url, data=body, headers=headers, ssl=self._tls)


def refuse(code, message="refused by the test"):
    async def fault(_):
        return web.json_response({"code": code, "message": message}, status=code)

    return fault


async def lose_the_answer(send):
    await send()
    return web.Response(status=504)


def after(event):
    """A fault that holds a write back until a `threading.Event` is set."""

    async def fault(send):
        while not event.is_set():
            await asyncio.sleep(0.02)
        return await send()

    return fault
