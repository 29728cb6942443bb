"""One line of JSON for each request that ends, which `simulate` reads as a trace."""

import asyncio
import hashlib
import logging
import os
import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec

from apportion._model.errors import InputError
from apportion._proxy.records import RequestRecord
from apportion._route.values import BYTES_PER_TOKEN

log = logging.getLogger(__name__)

_BLOCK_TOKENS = 64
_FLUSH_SECONDS = 0.25
_MAX_UNWRITTEN_BYTES = 32 * 1024 * 1024


class AccessLog:
    """A slow disk holds up no request: lines are written by a thread, or dropped and counted.

    The file is opened anew for each write, so it can be rotated without a signal.
    """

    def __init__(self, path: Path) -> None:
        """Raises InputError. The path `-` is standard output."""
        self.dropped = 0
        self._path = path
        self._unwritten = bytearray()
        self._failing = False
        # The key is never shown, so a reader of the log cannot test a guess at a prompt.
        self._hash = hashlib.blake2b(key=secrets.token_bytes(32), digest_size=6)
        self._prompts: dict[RequestRecord, tuple[int, list[int]]] = {}
        try:
            self._write(bytearray())
        except OSError as error:
            raise InputError(error.strerror or "cannot be written", file=str(path)) from None

    def began(self, record: RequestRecord, prompt: bytes) -> None:
        """Hash each block with all before it, so that equal hashes mean a shared prefix."""
        chain, hashes, size = self._hash.copy(), [], _BLOCK_TOKENS * BYTES_PER_TOKEN
        chain.update(msgspec.json.encode(record.model))
        for start in range(0, len(prompt), size):
            chain.update(prompt[start : start + size])
            hashes.append(int.from_bytes(chain.digest()))
        self._prompts[record] = (-(-len(prompt) // BYTES_PER_TOKEN), hashes)

    def ended(self, record: RequestRecord, epoch: float) -> None:
        tokens, hashes = self._prompts.pop(record, (0, ()))
        if len(self._unwritten) > _MAX_UNWRITTEN_BYTES:
            self.dropped += 1
            return
        line = record.summary(epoch)
        line["timestamp"] = round(1000 * (epoch + record.arrived_at))
        line["input_length"], line["block_size"], line["hash_ids"] = tokens, _BLOCK_TOKENS, hashes
        self._unwritten += msgspec.json.encode(line) + b"\n"

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Leaving writes what is left."""
        stop = asyncio.Event()

        async def write() -> None:
            while not stop.is_set():
                await asyncio.sleep(_FLUSH_SECONDS)
                await self._flush()
            await self._flush()

        task = asyncio.create_task(write())
        try:
            yield
        finally:
            stop.set()
            await task

    async def _flush(self) -> None:
        lines, self._unwritten = self._unwritten, bytearray()
        if not lines:
            return
        try:
            await asyncio.to_thread(self._write, lines)
            self._failing = False
        except OSError as error:
            self.dropped += lines.count(b"\n")
            if not self._failing:
                log.warning("cannot write the access log %s: %s", self._path, error.strerror)
            self._failing = True

    def _write(self, lines: bytearray) -> None:
        if str(self._path) == "-":
            sys.stdout.buffer.write(lines)
            sys.stdout.buffer.flush()
            return
        with self._path.open("ab", buffering=0) as file:
            start = os.fstat(file.fileno()).st_size
            unwritten = memoryview(lines)
            try:
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
            except OSError:
                if len(unwritten) < len(lines) and file.seekable():
                    file.truncate(start)  # a full disk must not leave half a line
                raise
