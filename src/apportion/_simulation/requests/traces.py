"""Traces of LLM requests: Mooncake's JSON Lines and Azure's CSV."""

import re
from itertools import combinations
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from apportion._files.json_reader import parse_json
from apportion._files.schema import FieldError, convert
from apportion._files.tables import has_header, parse_table
from apportion._files.text import errors_naming
from apportion._model.errors import InputError

BLOCK_TOKENS = 512
MAX_TOKENS = 10_000_000
_MAX_SECONDS = 10**15

_AZURE = {"azure": ("TIMESTAMP", "ContextTokens", "GeneratedTokens")}
# Any two columns mark a file as this trace, so that a misnamed third gets a clear error.
_NEARLY_AZURE = {" ".join(pair): pair for pair in combinations(_AZURE["azure"], 2)}
_MOONCAKE_START = re.compile(r'[\s\[]*\{[^{}]*"(?:input_length|hash_ids)"\s*:')
_HEAD = 1 << 16  # characters that decide the format


class TracedRequest(Struct, frozen=True):
    arrival: float  # seconds
    prompt_tokens: int
    output_tokens: int
    # Ids of the leading blocks. Equal ids mean equal prefixes; later blocks are shared with none.
    block_ids: tuple[int, ...] = ()

    @property
    def blocks(self) -> int:
        return -(-self.prompt_tokens // BLOCK_TOKENS)

    def tokens_after(self, blocks: int) -> int:
        return max(self.prompt_tokens - blocks * BLOCK_TOKENS, 0)


class _MooncakeRecord(Struct):
    timestamp: Annotated[float, Meta(ge=0, le=_MAX_SECONDS)]  # milliseconds
    input_length: Annotated[int, Meta(ge=0, le=MAX_TOKENS)]
    output_length: Annotated[int, Meta(ge=0, le=MAX_TOKENS)]
    hash_ids: tuple[Annotated[int, Meta(ge=-(2**63))], ...] = ()


def is_request_trace(text: str) -> bool:
    """Whether the text is meant as a request trace. It may still have faults."""
    return bool(_MOONCAKE_START.match(text, 0, _HEAD)) or has_header(text, _NEARLY_AZURE)


def read_trace(text: str, file: str = "") -> tuple[str, list[TracedRequest]]:
    """The name of the trace's format, and its requests in order of arrival, the first at 0."""
    with errors_naming(file):
        if _MOONCAKE_START.match(text, 0, _HEAD):
            kind, requests = "mooncake", _read_mooncake(text)
        else:
            kind, requests = "azure", _read_azure(text)
    if not requests:
        raise InputError("the trace has no requests", file=file)
    requests.sort(key=lambda request: request.arrival)
    start = requests[0].arrival
    # Dates as floats are good to a microsecond; rounding makes every spelling read alike.
    return kind, [replace(each, arrival=round(each.arrival - start, 6)) for each in requests]


def _read_mooncake(text: str) -> list[TracedRequest]:
    values = parse_json(text.encode(errors="replace"))
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    return [_mooncake_request(value, f"request {n}") for n, value in enumerate(values, 1)]


def _mooncake_request(value: object, subject: str) -> TracedRequest:
    try:
        record = convert(value, _MooncakeRecord, "", strict=False)
    except FieldError as error:
        raise InputError(error.problem, subject=subject, field=error.field) from None
    request = TracedRequest(
        record.timestamp / 1000, record.input_length, record.output_length, record.hash_ids
    )
    if len(request.block_ids) > request.blocks:
        problem = (
            f"expected one id for each {BLOCK_TOKENS} tokens, "
            f"found {len(request.block_ids)} for {request.prompt_tokens}"
        )
        raise InputError(problem, subject=subject, field="hash_ids")
    return request


def _read_azure(text: str) -> list[TracedRequest]:
    table = parse_table(text, _AZURE)
    requests = []
    for row, arrival in zip(table, table.times("TIMESTAMP"), strict=True):
        if abs(arrival) > _MAX_SECONDS:
            raise row.error("TIMESTAMP", "is too large to be a time in seconds")
        prompt = row.count("ContextTokens", most=MAX_TOKENS)
        output = row.count("GeneratedTokens", most=MAX_TOKENS)
        requests.append(TracedRequest(arrival, prompt, output))
    return requests
