"""The config as the router runs it: its file, reread as it changes, and its plugins' I/O."""

import asyncio
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import aiohttp

from apportion._files import read_documents
from apportion._files.schema import Raw
from apportion._model.errors import InputError
from apportion._proxy.director import Director
from apportion._proxy.tokenizer import Tokenizer
from apportion._route.config_documents import find_config
from apportion._route.plugins.interface import Plugin, seconds
from apportion._route.plugins.precise import PrecisePrefixProducer
from apportion._route.plugins.sources import Parser, PassthroughParser, TokenProducer

if TYPE_CHECKING:
    from apportion._proxy.kv_events.subscriptions import Subscriptions

log = logging.getLogger(__name__)


def read_config_file(path: Path) -> Raw:
    """Raises InputError."""
    try:
        return find_config(read_documents(path))
    except InputError as error:
        error.file = error.file or str(path)
        raise


class LiveConfig:
    """A config that cannot be followed leaves the last one in force."""

    def __init__(
        self, path: Path | None, config: Raw | None, director: Director, *served: type[Plugin]
    ) -> None:
        """The picker already follows `config`. The caller does the I/O of the `served` kinds."""
        self._path = path
        self._config = config
        self._last_read: Raw | str | None = config  # or why it was refused
        self._version: tuple[int, ...] = ()
        self._warned = ""
        self._director = director
        self._picker = director.backends.picker
        self._served = served
        self._session: aiohttp.ClientSession | None = None
        self._subscriptions: Subscriptions | None = None

    def start(self) -> None:
        """Raises InputError."""
        self._apply(starting=True)

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()
        if self._subscriptions is not None:
            await self._subscriptions.close()

    async def reread(self) -> None:
        """A half-written file may be valid so far, so a change counts once it is seen twice."""
        if self._path is None:
            return
        former, self._last_read = self._last_read, await asyncio.to_thread(self._read, self._path)
        read, metrics = self._last_read, self._director.metrics
        if read != former:
            return
        if not isinstance(read, str) and read != self._config:
            log.info("loading the changed config in %s", self._path)
            self._picker.reconfigure(read)
            self._config = read
            self._apply(starting=False)
            self._director.dispatch_soon()
            metrics.reloads.inc()
        problem = read if isinstance(read, str) else ""
        if problem and problem != self._warned:
            log.warning("%s; keeping the last config", problem)
        self._warned = problem
        metrics.config_refused.set(bool(problem))

    def follow_backends(self, starting: bool = False) -> None:
        """Subscribe to the KV events of the backends as they are now."""
        producers = self._picker.config.plugins_of(PrecisePrefixProducer)
        if producers and self._subscriptions is None:
            from apportion._proxy.kv_events.subscriptions import Subscriptions

            self._subscriptions = Subscriptions(self._director.backends)
        if self._subscriptions is not None:
            self._subscriptions.follow(producers, starting)

    def _read(self, path: Path) -> Raw | str | None:
        try:
            status = path.stat()
            version = (status.st_ino, status.st_size, status.st_ctime_ns)
            if version == self._version or not path.is_file():  # a pipe can be read only once
                return self._last_read
            self._version = version
            return read_config_file(path)
        except OSError as error:
            self._version = ()
            return f"{path}: {error.strerror}"
        except InputError as error:
            return str(error)
        except Exception as error:  # whatever a file holds, it must not stop the router
            return f"{path}: cannot be read: {error!r}"

    def _apply(self, starting: bool) -> None:
        config, director = self._picker.config, self._director
        parsers = config.plugins_of(Parser)
        director.reads_bodies = {type(each) for each in parsers} != {PassthroughParser}
        director.counts_service = director.flow.counts_service
        director.tokenizer = None
        for producer in config.plugins_of(TokenProducer):
            if render := producer.render:
                self._session = self._session or aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
                )
                timeouts = seconds(render.timeout, ""), seconds(render.mm_timeout, "")
                director.tokenizer = Tokenizer(
                    self._session, render.url, producer.model_name, *timeouts
                )
        self.follow_backends(starting)
        self._announce()

    def _announce(self) -> None:
        config, renders = self._picker.config, self._director.tokenizer is not None
        notes = config.notes((*self._served, PrecisePrefixProducer, *[TokenProducer] * renders))
        for producer in config.plugins_of(PrecisePrefixProducer):
            if not renders:
                notes.append("no token-producer names vllm, so only prompts of token ids can match")
            if producer.indexer_config.kv_block_index_config.redis_config:
                notes.append("redisConfig is not used: the exact prefix index is in memory")
        for note in notes:
            log.warning("%s", note)
