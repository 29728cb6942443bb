"""A proxy in the test's own event loop, with its backends and clients, all on loopback."""

import asyncio
from contextlib import AsyncExitStack
from unittest.mock import patch

from apportion._proxy.server import Proxy
from apportion._proxy.settings import Listener, ProxyLimits, ProxySettings
from tests.proxy.backend import Backend
from tests.proxy.wire import Wire, ask, get, request, until

ANY_PORT = Listener("127.0.0.1", 0)
PROMPT = "A prompt that is long enough to keep its requests on one endpoint. " * 100


async def _no_resolver(name):
    raise AssertionError(f"the test gave no resolver for {name}")


class Rig(AsyncExitStack):
    def __init__(self):
        super().__init__()
        self.proxy = None
        self._backends = []
        self._wires = []

    async def backend(self, serve=None, host="127.0.0.1", port=0, **options):
        backend = await Backend(serve, **options).start(host, port)
        self._backends.append(backend)
        self.callback(backend.stop)
        return backend

    async def start(self, *backends, resolver=_no_resolver, **options):
        """Options are fields of ProxySettings or of ProxyLimits."""
        limits = {
            name: options.pop(name) for name in ProxyLimits.__struct_fields__ if name in options
        }
        usual = {"scrape_interval": 0.02, "endpoints": tuple(each.url for each in backends)}
        settings = ProxySettings(
            listen=ANY_PORT, admin_listen=ANY_PORT, limits=ProxyLimits(**limits), **usual | options
        )
        self.enter_context(patch("apportion._proxy.backends.discovery.resolve", resolver))
        proxy, started, stop = Proxy(settings), asyncio.Event(), asyncio.Event()

        async def run():
            async with proxy.running():
                started.set()
                await stop.wait()

        task = asyncio.create_task(run())
        self.push_async_callback(asyncio.wait_for, task, 10)
        self.callback(stop.set)
        await until(started.is_set)
        self.proxy = proxy
        names = {each["url"]: name for name, each in await self._listed_endpoints()}
        for backend in self._backends:
            backend.name = names.get(backend.url)

    async def behind_proxy(self, serve=None, **options):
        """The only backend of a started proxy."""
        backend = await self.backend(serve)
        await self.start(backend, **options)
        return backend

    async def connect(self, data=b""):
        wire = await Wire.open(self.proxy.clients.listening.port)
        self._wires.append(wire)
        wire.send(data)
        return wire

    async def ask(self, data):
        return await ask(self.proxy.clients.listening.port, data)

    async def complete(self, **fields):
        return await self.ask(request(fields))

    async def admin(self, data):
        return await ask(self.proxy.admin_listening.port, data)

    async def endpoints(self, field):
        """One field of each endpoint, by URL, as the operator sees it."""
        return {each["url"]: each[field] for _, each in await self._listed_endpoints()}

    async def _listed_endpoints(self):
        return (await self.admin(get("/endpoints"))).json.items()

    async def expect(self, field, values):
        async def holds():
            return await self.endpoints(field) == values

        try:
            await until(holds)
        except TimeoutError:
            assert await self.endpoints(field) == values

    async def home_of_prompt(self, *backends):
        """The backend that now draws PROMPT, then the others."""
        name = (await self.complete(prompt=PROMPT)).endpoint
        for backend in backends:
            backend.calls.clear()
        return sorted(backends, key=lambda backend: backend.name != name)

    async def fleet(self, count=2, **options):
        """The backends of a started proxy, the first of which draws PROMPT."""
        backends = [await self.backend() for _ in range(count)]
        await self.start(*backends, **options)
        # On a busy machine, the first probe may time out.
        await self.expect("state", {each.url: "up" for each in backends})
        return await self.home_of_prompt(*backends)

    async def expect_idle(self):
        for wire in self._wires:
            wire.close()
        if self.proxy is not None:
            idle = dict.fromkeys(await self.endpoints("state"), 0)
            await self.expect("in_flight", idle)
            await self.expect("backlog_tokens", idle)
            await until(lambda: self.proxy.budget.held == 0)
