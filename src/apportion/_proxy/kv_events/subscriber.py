"""Follows one engine's numbered batches, through gaps and restarts.

The index stays true as long as no batch is missing between the first that it was given and the
last. So when one is lost and cannot be replayed, the endpoint's blocks are forgotten.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import closing

import zmq
import zmq.asyncio
from zmq.utils.monitor import parse_monitor_message

from apportion._proxy.backends.backend import Backend
from apportion._proxy.kv_events.events import BadEvents, apply_batch
from apportion._route.kv_index import KvIndex

log = logging.getLogger(__name__)

_REPLAY_SILENCE_MS = 2000
_REPLAY_PAUSE = 30.0  # after one that got no answer
_MAX_MESSAGE_BYTES = 64 * 1024 * 1024
_HEARTBEAT_MS = 5000


def open_socket(context: zmq.asyncio.Context, kind: int, address: str) -> zmq.asyncio.Socket:
    socket = context.socket(kind)
    socket.linger = 0
    socket.ipv6 = "[" in address
    socket.maxmsgsize = _MAX_MESSAGE_BYTES
    return socket


class EventSequence:
    """Applies one engine's batches in order, each once."""

    def __init__(self, index: KvIndex, backend: Backend) -> None:
        self.backend = backend
        self.next: int | None = None  # the number that is due
        self._index = index
        self.restart()

    def restart(self) -> None:
        self._index.clear(self.backend.name)
        self.next, self._last_live = None, -1

    def arrived(self, number: int) -> None:
        """Note a live batch. An engine that restarts counts from 0 again."""
        if number <= self._last_live:
            log.info("%s restarted its KV events", self.backend)
            self.backend.kv_events["restart"] += 1
            self.restart()
        self._last_live = number

    def apply(self, number: int, payload: bytes) -> None:
        if self.next is not None and number < self.next:
            return  # it was replayed
        if self.next is not None and number > self.next:
            self._lost("lost", f"{number - self.next} batches were lost")
        self.next = number + 1
        try:
            apply_batch(payload, self._index, self.backend.name)
        except BadEvents as error:
            self._lost("invalid", f"a batch cannot be read: {error}")
        else:
            self.backend.kv_events["applied"] += 1

    def _lost(self, result: str, why: str) -> None:
        counts = self.backend.kv_events
        counts[result] += 1
        if counts[result].bit_count() == 1:  # ever more seldom
            log.warning("forgetting the cached blocks of %s: %s", self.backend, why)
        self._index.clear(self.backend.name)


class Subscriber:
    """Connects to an engine's PUB socket and, if it has one, to the socket that replays."""

    def __init__(self, context: zmq.asyncio.Context, sequence: EventSequence, replay: str) -> None:
        self._context = context
        self._sequence = sequence
        self._replay_address = replay
        self._replay_after = 0.0

    async def follow(self, address: str, topic: str) -> None:
        while True:
            await self._follow_connection(address, topic)
            # It may come back as a new process, whose numbers have passed the old one's.
            self._sequence.backend.kv_events["disconnected"] += 1
            self._sequence.restart()
            self._replay_after = 0.0

    async def _follow_connection(self, address: str, topic: str) -> None:
        """Returns when a connection that was made ends."""
        socket = open_socket(self._context, zmq.SUB, address)
        watched = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        with closing(socket), closing(socket.get_monitor_socket(watched)) as monitor:
            socket.heartbeat_ivl = _HEARTBEAT_MS  # a host that vanishes sends no reset
            socket.subscribe(topic)
            socket.connect(address)
            while parse_monitor_message(await monitor.recv_multipart())["event"] != (
                zmq.EVENT_HANDSHAKE_SUCCEEDED
            ):
                pass
            async with asyncio.TaskGroup() as group:
                reading = group.create_task(self._read(socket))
                await monitor.recv_multipart()
                reading.cancel()

    async def _read(self, socket: zmq.asyncio.Socket) -> None:
        sequence = self._sequence
        await self._replay()
        while True:
            if batch := await _next_batch(socket):
                _, number, payload = batch
                sequence.arrived(number)
                if number > (sequence.next or 0):
                    await self._replay()
                sequence.apply(number, payload)

    async def _replay(self) -> None:
        """Apply what the engine still has of the batches that are due."""
        now, sequence = asyncio.get_running_loop().time, self._sequence
        if not self._replay_address or now() < self._replay_after:
            return
        with closing(open_socket(self._context, zmq.DEALER, self._replay_address)) as socket:
            socket.rcvhwm = 0  # the engine drops what we are slow to take
            socket.connect(self._replay_address)
            await socket.send_multipart([b"", (sequence.next or 0).to_bytes(8)])
            while await socket.poll(_REPLAY_SILENCE_MS):
                batch = await _next_batch(socket)
                if not (batch and batch[2]):
                    return
                sequence.apply(*batch[1:])
        log.warning("%s does not replay KV events at %s", sequence.backend, self._replay_address)
        self._replay_after = now() + _REPLAY_PAUSE


async def follow_publishers(
    socket: zmq.asyncio.Socket, sequence_of: Callable[[str], EventSequence | None]
) -> None:
    """Read a socket that engines connect to. Each names itself in its topic, `kv@POD@MODEL`."""
    while True:
        if batch := await _next_batch(socket):
            topic, number, payload = batch
            pod = topic.decode(errors="replace").partition("@")[2].partition("@")[0]
            if sequence := sequence_of(pod):
                sequence.arrived(number)
                sequence.apply(number, payload)


async def _next_batch(socket: zmq.asyncio.Socket) -> tuple[bytes, int, bytes] | None:
    """The topic, number and payload, or None for a message of another shape."""
    await asyncio.sleep(0)  # a backlog is read without a pause, which would hold up requests
    frames = await socket.recv_multipart()
    if len(frames) < 3 or len(frames[-2]) != 8:
        return None
    return frames[-3], int.from_bytes(frames[-2]), frames[-1]
