"""The current endpoints: those in options, in a file, behind DNS names and in an InferencePool."""

import asyncio
import logging
import socket
from collections.abc import Collection
from itertools import count
from typing import TYPE_CHECKING

from msgspec.structs import replace

from apportion._files import read_text
from apportion._model.errors import InputError
from apportion._proxy.backends.endpoints_file import is_cut_short, read_endpoints_file
from apportion._proxy.settings import Address, EndpointSpec, ProxySettings

if TYPE_CHECKING:
    from apportion._proxy.backends.inference_pool import InferencePool

log = logging.getLogger(__name__)

_RESOLVE_TIMEOUT = 5.0
# A headless Service with no ready Pod has no records. Other errors say nothing about the name.
_NO_SUCH_NAME = {socket.EAI_NONAME, getattr(socket, "EAI_NODATA", socket.EAI_NONAME)}


async def resolve(name: str) -> list[str]:
    """The addresses of one family, so that a dual-stack server does not count twice."""
    records = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    preferred = [record for record in records if record[0] == socket.AF_INET] or records
    return [str(record[4][0]) for record in preferred]


class EndpointDiscovery:
    """A source that cannot be read keeps the endpoints that it last gave."""

    def __init__(self, settings: ProxySettings) -> None:
        """Raises InputError, since at the start there is nothing to fall back on."""
        given = [Address.parse(url, "--endpoint") for url in settings.endpoints]
        self._given = [EndpointSpec("", address) for address in given]
        names = [Address.parse(url, "--dns") for url in settings.dns]
        self._resolved: dict[Address, list[EndpointSpec]] = {address: [] for address in names}
        self._file = settings.endpoints_file
        self._text, self._listed = self._last_read = self._read_file()
        self._opaque_names: dict[Address, str] = {}
        self._unused_names = (f"endpoint-{number}" for number in count(1))
        self._warned: dict[object, str] = {}
        self.pool: InferencePool | None = None
        if settings.pool:
            from apportion._proxy.backends import inference_pool

            self.pool = inference_pool.InferencePool(settings.pool)

    async def refresh(self) -> None:
        await asyncio.gather(self._reread_file(), *map(self._look_up, self._resolved))

    def specs(self) -> list[EndpointSpec]:
        found = [spec for specs in self._resolved.values() for spec in specs]
        found += self.pool.specs() if self.pool else []
        # The file goes last, because its entry for an endpoint has the most detail.
        every = (*self._given, *found, *self._listed)
        return self._named({each.name or each.address: each for each in every}.values())

    def _named(self, specs: Collection[EndpointSpec]) -> list[EndpointSpec]:
        """Numbers those without a name. A hash of the address could be reversed by trying all."""
        taken = {spec.name for spec in specs}
        former, self._opaque_names = self._opaque_names, {}
        for address in (spec.address for spec in specs if not spec.name):
            name = former.get(address, "")
            while not name or name in taken:
                name = next(self._unused_names)
            self._opaque_names[address] = name
        return [replace(each, name=each.name or self._opaque_names[each.address]) for each in specs]

    def _read_file(self) -> tuple[str, list[EndpointSpec]]:
        """The file's text, and its endpoints."""
        if self._file is None:
            return "", []
        text = read_text(self._file)
        unique: dict[object, EndpointSpec] = {}
        for spec in read_endpoints_file(self._file):
            if unique.setdefault(spec.name or spec.address, spec) != spec:
                name = spec.name or spec.address.url
                raise InputError(f"two endpoints are named {name}", file=str(self._file))
        return text, list(unique.values())

    async def _reread_file(self) -> None:
        if self._file is None:
            return
        try:
            text, listed = read = await asyncio.to_thread(self._read_file)
            if is_cut_short(text, self._text):
                problem = "seems cut short; if it is whole, end it with a line break"
                raise InputError(problem, file=str(self._file))
        except InputError as error:
            self._warn_once(self._file, f"{error}; keeping the last endpoints")
            return
        self._warned.pop(self._file, None)
        # A half-written file may be valid so far, so a change counts once it is seen twice.
        if read == self._last_read:
            self._text, self._listed = text, listed
        self._last_read = read

    async def _look_up(self, address: Address) -> None:
        try:
            async with asyncio.timeout(_RESOLVE_TIMEOUT):
                hosts = await resolve(address.host)
        except OSError as error:
            if isinstance(error, socket.gaierror) and error.errno in _NO_SUCH_NAME:
                self._resolved[address] = []
            self._warn_once(address, f"cannot resolve {address.host}: {str(error) or 'timed out'}")
        else:
            self._warned.pop(address, None)
            each = [replace(address, host=host) for host in sorted(set(hosts))]
            self._resolved[address] = [EndpointSpec("", one) for one in each]

    def _warn_once(self, source: object, warning: str) -> None:
        if self._warned.get(source) != warning:
            self._warned[source] = warning
            log.warning("%s", warning)
