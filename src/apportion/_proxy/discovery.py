"""The endpoints of the moment: those given, those in a file, and the addresses of DNS names."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Iterable

from msgspec.structs import replace

from apportion._model.errors import InputError
from apportion._proxy.endpoints_file import read_endpoints_file
from apportion._proxy.settings import Settings
from apportion._proxy.targets import Address, Target

log = logging.getLogger(__name__)

Resolver = Callable[[str], Awaitable[list[str]]]

_RESOLVE_TIMEOUT = 5.0
# A headless Service with no ready Pod has no records. Other errors say nothing about the name.
_NO_SUCH_NAME = {socket.EAI_NONAME, getattr(socket, "EAI_NODATA", socket.EAI_NONAME)}


async def resolve(name: str) -> list[str]:
    """The addresses of one family, so that a dual-stack server does not count twice."""
    records = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    preferred = [record for record in records if record[0] == socket.AF_INET] or records
    return [str(record[4][0]) for record in preferred]


class Discovery:
    """A source that cannot be read keeps the endpoints that it last gave."""

    def __init__(self, settings: Settings, resolver: Resolver) -> None:
        """Raises InputError, since at the start there is nothing to fall back on."""
        given = _addresses(settings.endpoints, "--endpoint")
        self._given = [Target(address.url, address) for address in given]
        self._resolved: dict[Address, list[Target]] = {
            address: [] for address in _addresses(settings.dns, "--dns")
        }
        self._resolver = resolver
        self._file = settings.endpoints_file
        self._listed = self._read_file()
        self._complaints: dict[object, str] = {}

    async def targets(self) -> list[Target]:
        await asyncio.gather(self._reread_file(), *map(self._look_up, self._resolved))
        found = [target for targets in self._resolved.values() for target in targets]
        # The file goes last, because it can say the most about an endpoint.
        every = (*found, *self._given, *self._listed)
        return list({target.name: target for target in every}.values())

    def _read_file(self) -> list[Target]:
        if self._file is None:
            return []
        by_name: dict[str, Target] = {}
        for target in read_endpoints_file(self._file):
            if by_name.setdefault(target.name, target) != target:
                raise InputError(f"two endpoints are named {target.name}", file=str(self._file))
        return list(by_name.values())

    async def _reread_file(self) -> None:
        if self._file is None:
            return
        try:
            self._listed = await asyncio.to_thread(self._read_file)
        except InputError as error:
            self._complain(self._file, f"{error}; keeping the last endpoints")
        else:
            self._complaints.pop(self._file, None)

    async def _look_up(self, address: Address) -> None:
        try:
            async with asyncio.timeout(_RESOLVE_TIMEOUT):
                hosts = await self._resolver(address.host)
        except OSError as error:
            if isinstance(error, socket.gaierror) and error.errno in _NO_SUCH_NAME:
                self._resolved[address] = []
            self._complain(address, f"cannot resolve {address.host}: {str(error) or 'timed out'}")
        else:
            self._complaints.pop(address, None)
            each = [replace(address, host=host) for host in sorted(set(hosts))]
            self._resolved[address] = [Target(one.url, one) for one in each]

    def _complain(self, source: object, complaint: str) -> None:
        if self._complaints.get(source) != complaint:
            self._complaints[source] = complaint
            log.warning("%s", complaint)


def _addresses(urls: Iterable[str], option: str) -> list[Address]:
    try:
        return [Address.parse(url) for url in urls]
    except InputError as error:
        raise InputError(error.problem, field=option) from None
