"""The Responses API, whose servers store each response for later calls that name it."""

import re
from collections import OrderedDict

from apportion._proxy.settings import Address

_REMEMBERED = 65_536
# Inside a JSON string the quotes would be escaped, so generated text cannot match.
_RESPONSE_ID = re.compile(rb'"id"\s*:\s*"(resp[^"\\]{0,1024})"')
_TOKEN_EVENT = re.compile(rb'\.delta"')
_OVERLAP_BYTES = 1100  # a match may span two pieces


class ResponseLocations:
    """Where the latest responses are stored. Ids are kept as hashes, to bound their size."""

    def __init__(self) -> None:
        self._addresses = OrderedDict[int, Address]()

    def get(self, response_id: str) -> Address | None:
        return self._addresses.get(hash(response_id))

    def record(self, response_id: str, address: Address) -> None:
        key = hash(response_id)
        self._addresses[key] = address
        self._addresses.move_to_end(key)
        if len(self._addresses) > _REMEMBERED:
            self._addresses.popitem(last=False)


class ResponseScanner:
    """Finds a reply's id and, in a stream, its first token, which follows events that hold none."""

    def __init__(self, streamed: bool) -> None:
        self.response_id = ""
        self.awaits_token = streamed
        self._tail = b""

    def feed(self, piece: bytes) -> None:
        text = self._tail + piece
        self._tail = text[-_OVERLAP_BYTES:]
        if not self.response_id and (found := _RESPONSE_ID.search(text)):
            self.response_id = found[1].decode(errors="replace")
        if self.awaits_token and _TOKEN_EVENT.search(text):
            self.awaits_token = False
