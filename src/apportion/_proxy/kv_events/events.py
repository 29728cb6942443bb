"""A batch of KV events as vLLM and SGLang encode it, applied to the index."""

from array import array
from typing import Any

import msgspec

from apportion._route.kv_index import EngineHash, Extras, KvIndex, StoredBlocks, Tier

# Other kinds of KV cache group, such as a sliding window, do not hold a whole prefix.
_WHOLE_PREFIX_KINDS = (None, "full_attention", "mla_attention", "sink_full_attention")
_MALFORMED = (
    msgspec.DecodeError,
    LookupError,
    TypeError,
    ValueError,
    OverflowError,
    RecursionError,
)


class BadEvents(Exception):
    """The payload is not a batch of KV events."""


class _Batch(msgspec.Struct, array_like=True):
    timestamp: Any
    events: list[list[Any] | dict[str, Any]]


class _Stored(msgspec.Struct):
    block_hashes: list[Any]
    parent_block_hash: Any = None
    token_ids: list[int] | None = None
    block_size: int | None = None
    lora_id: int | None = None
    medium: str | None = None
    lora_name: str | None = None
    extra_keys: list[list[Any] | None] | None = None
    group_idx: int | None = None
    kv_cache_spec_kind: str | None = None


class _Removed(msgspec.Struct):
    block_hashes: list[Any]
    medium: str | None = None
    group_idx: int | None = None


_DECODER = msgspec.msgpack.Decoder(_Batch)


def apply_batch(payload: bytes, index: KvIndex, endpoint: str) -> None:
    """Raises BadEvents, perhaps after it applied some. Unknown events and fields are skipped."""
    try:
        for event in _DECODER.decode(payload).events:
            tag = event["type"] if isinstance(event, dict) else event[0]
            if tag == "BlockStored":
                _store(msgspec.convert(_by_name(event, _Stored), _Stored), index, endpoint)
            elif tag == "BlockRemoved":
                removed = msgspec.convert(_by_name(event, _Removed), _Removed)
                index.remove(endpoint, map(_hash, removed.block_hashes), _tier(removed))
            elif tag == "AllBlocksCleared":
                index.clear(endpoint)
    except _MALFORMED as error:
        raise BadEvents(str(error)) from None


def _by_name(event: list[Any] | dict[str, Any], kind: type[msgspec.Struct]) -> dict[str, Any]:
    if isinstance(event, dict):
        return event
    return dict(zip(kind.__struct_fields__, event[1:], strict=False))


def _store(event: _Stored, index: KvIndex, endpoint: str) -> None:
    tokens, hashes = event.token_ids or [], event.block_hashes
    sparse = tokens and event.block_size and len(tokens) != event.block_size * len(hashes)
    if sparse or event.kv_cache_spec_kind not in _WHOLE_PREFIX_KINDS:
        return
    adapter = event.lora_name or (f"#{event.lora_id}" if event.lora_id else "")
    parent = event.parent_block_hash
    stored = StoredBlocks(
        list(map(_hash, hashes)),
        _hash(parent) if parent else None,
        array("I", tokens).tobytes(),
        _tier(event),
        adapter,
        [_extras(keys or []) - {adapter} for keys in event.extra_keys or ()],
    )
    index.store(endpoint, stored)


def _hash(value: EngineHash) -> int:
    """vLLM sends a whole digest or its last 8 bytes as a number, and SGLang a signed number."""
    return int.from_bytes(value[-8:]) if isinstance(value, bytes) else value % 2**64


def _tier(event: _Stored | _Removed) -> Tier:
    return (event.medium or "gpu").lower(), event.group_idx


def _extras(keys: list[Any]) -> Extras:
    """A media hash comes alone, or with its offset."""
    names = (key[0] if isinstance(key, list) and key else key for key in keys)
    return frozenset(name for name in names if isinstance(name, str))
