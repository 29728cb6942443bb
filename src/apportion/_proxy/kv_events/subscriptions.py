"""Keeps a subscription to each backend's KV events, for each producer that wants them."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable
from contextlib import closing
from functools import partial
from itertools import count
from typing import Any

import zmq
import zmq.asyncio

from apportion._model.errors import InputError
from apportion._proxy.backends.backend import Backend
from apportion._proxy.backends.backend_set import BackendSet
from apportion._proxy.kv_events.subscriber import (
    EventSequence,
    Subscriber,
    follow_publishers,
    open_socket,
)
from apportion._route.kv_index import KvIndex
from apportion._route.plugins.precise import PrecisePrefixProducer

log = logging.getLogger(__name__)

_BIND_SECONDS = 1.0
_MAX_SOCKETS = 32_768  # a backend takes up to four, and the default is 1,023


class Subscriptions:
    def __init__(self, backends: BackendSet) -> None:
        self._backends = backends
        self._context = zmq.asyncio.Context()
        self._context.max_sockets = min(_MAX_SOCKETS, self._context.get(zmq.SOCKET_LIMIT))
        self._tasks: dict[tuple[object, ...], asyncio.Task[None]] = {}
        self._ending: set[asyncio.Task[None]] = set()

    def follow(self, producers: Iterable[PrecisePrefixProducer], starting: bool) -> None:
        """Call it when the config or the backends change.

        An address that cannot be bound raises InputError while `starting`, and later is retried.
        """
        wanted: dict[tuple[object, ...], Callable[[], Coroutine[Any, Any, None]]] = {}
        for producer in producers:
            events, index = producer.kv_events_config, producer.index
            topic, ports = events.topic_filter, events.pod_discovery_config
            for backend in self._backends.by_name.values() if events.discover_pods else ():
                live = _address(backend, ports.socket_port or 5557)
                key = (index, backend, topic, live, _address(backend, ports.replay_socket_port))
                wanted[key] = partial(self._connect, *key)
            if address := events.zmq_endpoint:
                wanted[index, topic, address] = partial(
                    self._listen, index, topic, address, starting
                )
        for gone in self._tasks.keys() - wanted.keys():
            self._ending.add(task := self._tasks.pop(gone))
            task.add_done_callback(self._ending.discard)
            task.cancel()
        for each, start in wanted.items():
            if each not in self._tasks:
                self._tasks[each] = asyncio.create_task(start())
                self._tasks[each].add_done_callback(_report)

    async def close(self) -> None:
        self.follow((), starting=False)
        if self._ending:
            await asyncio.wait(self._ending)
        self._context.destroy(linger=0)

    async def _connect(
        self, index: KvIndex, backend: Backend, topic: str, live: str, replay: str
    ) -> None:
        await Subscriber(self._context, EventSequence(index, backend), replay).follow(live, topic)

    def _listen(
        self, index: KvIndex, topic: str, address: str, starting: bool
    ) -> Coroutine[Any, Any, None]:
        if starting:
            return self._serve(self._bind(topic, address), index)
        return self._serve_once_bound(index, topic, address)

    async def _serve_once_bound(self, index: KvIndex, topic: str, address: str) -> None:
        """The last config's socket may still hold the address."""
        for attempt in count():
            try:
                await self._serve(self._bind(topic, address), index)
            except InputError as error:
                if attempt == 1:
                    log.warning("%s; retrying", error)
            await asyncio.sleep(_BIND_SECONDS)

    def _bind(self, topic: str, address: str) -> zmq.asyncio.Socket:
        socket = open_socket(self._context, zmq.SUB, address)
        try:
            socket.subscribe(topic)
            socket.bind(address)
        except zmq.ZMQError as error:
            socket.close()
            problem = f"cannot listen on {address}: {zmq.strerror(error.errno or 0)}"
            raise InputError(problem, field="kvEventsConfig.zmqEndpoint") from None
        return socket

    async def _serve(self, socket: zmq.asyncio.Socket, index: KvIndex) -> None:
        sequences: dict[Backend, EventSequence] = {}

        def sequence_of(pod: str) -> EventSequence | None:
            backends = self._backends.by_name.values()
            backend = next((each for each in backends if _is_named(each, pod)), None)
            if backend is not None and backend not in sequences:
                for gone in [each for each in sequences if each.left]:
                    del sequences[gone]
                sequences[backend] = EventSequence(index, backend)
            return None if backend is None else sequences[backend]

        with closing(socket):
            await follow_publishers(socket, sequence_of)


def _report(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("a subscription to KV events has ended: %r", error)


def _address(backend: Backend, port: int) -> str:
    return f"tcp://{backend.spec.address.authority(port + backend.spec.rank)}" if port else ""


def _is_named(backend: Backend, pod: str) -> bool:
    by_address = pod in (backend.endpoint.address, backend.spec.address.host)
    return by_address or backend.name in (pod, f"{pod}-rank-0")
