"""Header fields: which belong to one connection, and which travel on."""

from collections.abc import ItemsView, Iterable, Iterator, Mapping

from msgspec import Struct

ENDPOINT_HEADER = b"x-apportion-endpoint"
REQUEST_ID_HEADER = b"x-apportion-request-id"

# A client's, which the router reads and also forwards. llm-d's have a former name too.
REQUEST_ID = b"x-request-id"
OBJECTIVE = (b"x-llm-d-inference-objective", b"x-gateway-inference-objective")
FAIRNESS_ID = (b"x-llm-d-inference-fairness-id", b"x-gateway-inference-fairness-id")
_ROUTING = frozenset({REQUEST_ID, *OBJECTIVE, *FAIRNESS_ID})

# Model servers, llm-d's sidecar and gateways obey these, and connect to the addresses in them.
ROUTER_ONLY = frozenset(
    {
        ENDPOINT_HEADER,
        REQUEST_ID_HEADER,
        b"x-data-parallel-host-port",
        b"x-data-parallel-rank",
        b"x-encoder-hosts-ports",
        b"x-gateway-destination-endpoint",
        b"x-gateway-destination-endpoint-scores",
        b"x-gateway-destination-endpoint-served",
        b"x-gateway-destination-endpoint-subset",
        b"x-kv-cache-source-host-port",
        b"x-prefiller-host-port",
    }
)
_LOCAL = {
    *ROUTER_ONLY,
    *_ROUTING,
    # The hop-by-hop fields of RFC 9110 section 7.6.1, and those that the proxy writes itself.
    b"connection",
    b"content-length",
    b"expect",
    b"host",
    b"http2-settings",
    b"keep-alive",
    b"proxy-authenticate",
    b"proxy-authorization",
    b"proxy-connection",
    b"te",
    b"trailer",
    b"transfer-encoding",
    b"upgrade",
}


class Fields(Struct, gc=False):
    forwarded: bytes  # whole lines, ready to send
    local: dict[bytes, bytes]  # by lower-case name; repeats are joined by commas
    size: int
    has_routing: bool = False  # an id, objective or fairness id is among `local`


class FieldCollector:
    """The part of a parser's callbacks that requests and replies share."""

    def __init__(self) -> None:
        self._lines: list[bytes] = []
        self._local: dict[bytes, bytes] = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        key = name.lower()
        if key not in _LOCAL:
            self._lines.append(b"%b: %b\r\n" % (name, value))
            return
        if key in _ROUTING:
            self._lines.append(b"%b: %b\r\n" % (name, value))
        if key in self._local:
            self._local[key] += b"," + value
        else:
            self._local[key] = value.rstrip(b" \t")

    def take_fields(self) -> Fields:
        lines, local = self._lines, self._local
        self._lines, self._local = [], {}
        forwarded = b"".join(lines)
        size = len(forwarded) + sum(map(len, local.values()))
        options = local.get(b"connection")
        if options is not None and options != b"keep-alive":
            named = {option.strip() for option in options.lower().split(b",")}
            kept = [line for line in lines if line.partition(b":")[0].lower() not in named]
            forwarded = b"".join(kept)
        return Fields(forwarded, local, size, not _ROUTING.isdisjoint(local))

    def _drop_trailers(self) -> None:
        """The parser reports trailers as fields. They must not join the next message's."""
        if self._lines or self._local:
            self._lines, self._local = [], {}


def collect_fields(pairs: Iterable[tuple[bytes, bytes]]) -> Fields:
    collector = FieldCollector()
    for name, value in pairs:
        collector.on_header(name, value)
    return collector.take_fields()


def lines_of(headers: Mapping[str, str]) -> bytes:
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()


class HeaderView(Mapping[str, str]):
    """Forwarded lines by lower-case name. They are split on demand: few policies read them."""

    __slots__ = ("_lines",)

    def __init__(self, lines: bytes) -> None:
        self._lines = lines

    def _split(self) -> dict[str, str]:
        pairs = (line.partition(":") for line in self._lines.decode("latin-1").split("\r\n"))
        return {name.lower(): value.strip(" \t") for name, _, value in pairs if name}

    def __getitem__(self, name: str) -> str:
        return self._split()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._split())

    def __len__(self) -> int:
        return len(self._split())

    def items(self) -> ItemsView[str, str]:
        return self._split().items()
