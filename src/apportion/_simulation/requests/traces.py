"""Traces of LLM requests: Mooncake's, Azure's, the proxy's access log, or any log by its fields."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import combinations

from msgspec import Struct
from msgspec.structs import replace

from apportion._files.schema import likely
from apportion._files.tables import has_header
from apportion._files.text import errors_naming
from apportion._model.errors import InputError
from apportion._model.text import counted
from apportion._route.values import BYTES_PER_TOKEN
from apportion._simulation.requests.log_records import LogRecord, csv_records, json_records

BLOCK_TOKENS = 512
MAX_TOKENS = 10_000_000
_TEXT_BLOCK_TOKENS = 64  # for blocks that are made here, from a prompt or a session

# What `--field` may map, and for each kind of time, how many of its units make a second.
_TIMES = {"time": 1, "time-ms": 10**3, "time-us": 10**6, "time-ns": 10**9}
_PREFIXES = ("block-ids", "prompt", "session")
FIELDS = (
    *_TIMES,
    *("prompt-tokens", "output-tokens", *_PREFIXES, "block-size", "priority", "tenant", "status"),
)
_MOONCAKE = {
    "time-ms": "timestamp",
    "prompt-tokens": "input_length",
    "output-tokens": "output_length",
}
# The access log is Mooncake's format with more fields.
_MOONCAKE_OPTIONAL = {"block-ids": "hash_ids", "block-size": "block_size"} | {
    name: name for name in ("priority", "tenant", "status")
}
_AZURE = {"time": "TIMESTAMP", "prompt-tokens": "ContextTokens", "output-tokens": "GeneratedTokens"}
# Any two columns mark a file as this trace, so that a misnamed third gets a clear error.
_NEARLY_AZURE = {" ".join(pair): pair for pair in combinations(_AZURE.values(), 2)}
_MOONCAKE_START = re.compile(r'[\s\[]*\{[^{}]*"(?:input_length|hash_ids)"\s*:')
_JSON_START = re.compile(r"[\s\[]*\{")
_HEAD = 1 << 16  # characters that decide the format


class TracedRequest(Struct, frozen=True):
    arrival: float  # seconds
    prompt_tokens: int
    output_tokens: int
    # Ids of the leading blocks. Equal ids mean equal prefixes; later blocks are shared with none.
    block_ids: tuple[int, ...] = ()
    block_tokens: int = BLOCK_TOKENS
    priority: int = 0
    tenant: str = ""

    @property
    def blocks(self) -> int:
        return -(-self.prompt_tokens // self.block_tokens)

    def tokens_after(self, blocks: int) -> int:
        return max(self.prompt_tokens - blocks * self.block_tokens, 0)


class RequestTrace(Struct, frozen=True):
    format: str
    requests: list[TracedRequest]  # in order of arrival, the first at 0
    notes: tuple[str, ...] = ()


def is_request_trace(text: str) -> bool:
    """Whether the text is meant as a request trace of a known format. It may still have faults."""
    return bool(_MOONCAKE_START.match(text, 0, _HEAD)) or has_header(text, _NEARLY_AZURE)


def read_fields(options: Iterable[str]) -> dict[str, str]:
    """The mapping that options such as `time=ts,prompt-tokens=usage.prompt_tokens` give."""
    fields = {}
    for item in (item for option in options for item in option.split(",")):
        name, _, source = (part.strip() for part in item.partition("="))
        if name not in FIELDS or not source:
            problem = f"expected NAME=COLUMN with one of {', '.join(FIELDS)}, got {item[:60]!r}"
            raise InputError(problem + (likely(name, FIELDS) if source else ""), field="--field")
        fields[name] = source
    for rivals in (_TIMES, _PREFIXES):
        if len(given := [name for name in rivals if name in fields]) > 1:
            raise InputError(f"give only one of {' and '.join(given)}", field="--field")
    return fields


def read_trace(text: str, file: str = "", fields: Mapping[str, str] | None = None) -> RequestTrace:
    """Read a trace. `fields` says where each of `FIELDS` is, over what its format has."""
    is_json = bool(_JSON_START.match(text, 0, _HEAD))
    kind, usual, optional = "log", {}, {}
    if _MOONCAKE_START.match(text, 0, _HEAD) or (is_json and not fields):
        kind, usual, optional = "mooncake", _MOONCAKE, _MOONCAKE_OPTIONAL
    elif not fields or has_header(text, _NEARLY_AZURE):
        kind, usual = "azure", _AZURE
    given = _completed(fields or {}, usual)
    with errors_naming(file):
        records = (
            json_records(text, given.values()) if is_json else csv_records(text, given.values())
        )
        replaced = _PREFIXES if given.keys() & _PREFIXES else ()
        reader = _Reader({k: v for k, v in optional.items() if k not in replaced} | given)
        requests = reader.read(records)
    if not requests:
        raise InputError("the trace has no requests", file=file)
    requests.sort(key=lambda request: request.arrival)
    start = requests[0].arrival
    # Dates as floats are good to a microsecond; rounding makes every spelling read alike.
    requests = [replace(each, arrival=round(each.arrival - start, 6)) for each in requests]
    notes = (f"left out {counted(reader.failed, 'failed request')}",) if reader.failed else ()
    return RequestTrace(kind, requests, notes)


def _completed(fields: Mapping[str, str], usual: Mapping[str, str]) -> dict[str, str]:
    has_time = bool(fields.keys() & _TIMES)
    given = {k: v for k, v in usual.items() if not (has_time and k in _TIMES)} | dict(fields)
    needed = {"time": _TIMES, "prompt-tokens": ("prompt-tokens", "prompt")}
    needed["output-tokens"] = ("output-tokens",)
    if lacking := [
        f"{name}=COLUMN" for name, any_of in needed.items() if not given.keys() & any_of
    ]:
        raise InputError(f"also give {','.join(lacking)}", field="--field")
    return given


class _Reader:
    def __init__(self, fields: Mapping[str, str]) -> None:
        self._fields = fields
        self._ids: dict[Hashable, int] = {}
        self.failed = 0

    def read(self, records: Sequence[LogRecord]) -> list[TracedRequest]:
        if not records:
            return []
        time = next(name for name in _TIMES if name in self._fields)
        arrivals = type(records[0]).times(records, self._fields[time], _TIMES[time])
        requests = []
        for record, arrival in zip(records, arrivals, strict=True):
            if not self._is_kept(record):
                continue
            requests.append(request := self._request(record, arrival))
            if request.block_tokens != requests[0].block_tokens:
                problem = f"expected {requests[0].block_tokens:,}, as in the first request"
                raise record.error(self._fields["block-size"], problem)
        return requests

    def _is_kept(self, record: LogRecord) -> bool:
        """A log does not have the lengths of a request that failed."""
        status = record.text(self._fields.get("status", ""))
        if status.isdigit() and len(status) == 3 and status >= "400":
            self.failed += 1
            return False
        return True

    def _request(self, record: LogRecord, arrival: float) -> TracedRequest:
        fields = self._fields
        text = record.text(fields.get("prompt", "")).encode(errors="replace")
        if "prompt-tokens" in fields:
            tokens = record.count(fields["prompt-tokens"], None, 0, MAX_TOKENS)
        else:
            tokens = min(len(text) // BYTES_PER_TOKEN, MAX_TOKENS)
        usual = _TEXT_BLOCK_TOKENS if fields.keys() & {"prompt", "session"} else BLOCK_TOKENS
        size = record.count(fields.get("block-size", ""), usual, 1, MAX_TOKENS)
        return TracedRequest(
            arrival=arrival,
            prompt_tokens=tokens,
            output_tokens=record.count(fields["output-tokens"], None, 0, MAX_TOKENS),
            block_ids=self._block_ids(record, text, tokens, size),
            block_tokens=size,
            priority=record.count(fields.get("priority", ""), 0, -(2**31), 2**31 - 1),
            tenant=record.text(fields.get("tenant", "")),
        )

    def _block_ids(self, record: LogRecord, text: bytes, tokens: int, size: int) -> tuple[int, ...]:
        blocks = -(-tokens // size)
        if text:
            step = size * BYTES_PER_TOKEN
            pieces = [text[at : at + step] for at in range(0, min(len(text), blocks * step), step)]
            return self._chained(pieces)
        if session := record.text(self._fields.get("session", "")):
            # Each turn repeats the turns before it. A short last block is filled by the next turn.
            return self._chained([session] * (tokens // size))
        source = self._fields.get("block-ids", "")
        ids = record.items(source)
        if len(ids) > blocks:
            problem = f"expected one id for each {size} tokens, found {len(ids)} for {tokens}"
            raise record.error(source, problem)
        return tuple([each if isinstance(each, int) else self._id(each) for each in ids])

    def _chained(self, pieces: Iterable[Hashable]) -> tuple[int, ...]:
        last = 0
        return tuple([last := self._id((last, piece)) for piece in pieces])

    def _id(self, key: Hashable) -> int:
        return self._ids.setdefault(key, -(2**64) - len(self._ids))
