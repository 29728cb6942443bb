"""The proxy as a process: its event loop, log and signals."""

import asyncio
import gc
import logging
import signal
import sys
from contextlib import suppress

from apportion._model.text import printable
from apportion._proxy.server import Proxy
from apportion._proxy.settings import ProxySettings

log = logging.getLogger(__name__)

_ALLOCATIONS_PER_COLLECTION = 700  # few, since every request waits for a collection


class _PlainText(logging.Formatter):
    """Backends choose their models' names, so those must not drive a terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        details = [str(vars(record)[key]) for key in ("resource", "error") if key in vars(record)]
        return printable(": ".join([super().formatMessage(record), *details]))


def run(settings: ProxySettings) -> None:
    """Serve until SIGTERM, SIGINT or SIGQUIT, then drain. A second signal stops at once."""
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainText("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    # It would quote the malformed requests that the admin listener gets, prompts included.
    logging.getLogger("aiohttp.server").disabled = True
    if sys.platform == "win32":
        asyncio.run(_serve(settings))
    else:
        import resource

        import uvloop

        # Each request takes two descriptors, and the usual soft limit is 1,024.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        uvloop.run(_serve(settings))


async def _serve(settings: ProxySettings) -> None:
    signals = _signals()
    proxy = Proxy(settings)
    async with proxy.running():
        gc.freeze()  # so that collections pass over all that the imports made
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        await signals.get()
        ends = [asyncio.create_task(proxy.drain()), asyncio.create_task(signals.get())]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)


def _signals() -> asyncio.Queue[int]:
    loop, received = asyncio.get_running_loop(), asyncio.Queue[int]()
    if sys.platform != "win32":  # where Ctrl-C stops at once
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            loop.add_signal_handler(number, received.put_nowait, number)
        # Tools send these to have a server reload, or reopen its log. By default they kill.
        for number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            message = f"{number.name} changes nothing: files are reread as they change"
            loop.add_signal_handler(number, log.info, message)
    return received
