"""What the picker needs from a request's body: the model, and an approximate prompt.

That prompt need not be what the server tokenizes. It must be about as long, and two requests
must share a prefix of it when their prompts do.
"""

import hashlib
import json
import re
from array import array
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from apportion._proxy.http.answers import Refusal

# Clients add, move or drop these between turns, and no chat template renders them.
_UNRENDERED = frozenset({"annotations", "cache_control", "id", "role", "status", "type"})
_DOCUMENTS = {"document", "file", "input_file"}
_MEDIA = {"audio_url", "image", "image_url", "input_audio", "input_image", "video_url", *_DOCUMENTS}
# An attachment counts as 512 tokens. The length of its base64 says little about its cost.
_DIGESTS_PER_ATTACHMENT = 64
# Far beyond any context window. Without it, a body of tiny attachments would grow 100-fold.
_MAX_PIECES = 32_768
# Decoded, a value can take 30 times the memory of its JSON. A body with more is not decoded.
_MAX_VALUES = 1_000_000
_MAX_PROMPT_BYTES = 8 * 1024 * 1024

_ROUTER_ONLY_FIELD = "router_only_field"
_ADDRESS_FIELD = re.compile(rb'(?:host|addr|address|url)"\s*:\s*(?!\s|null)|\\u')

_Extras = tuple[tuple[int, int, str], ...]
_NO_EXTRAS: _Extras = ()


class RequestBody(msgspec.Struct, gc=False):
    model: str = ""
    prompt: bytes = b""
    streamed: bool = False
    response_id: str = ""  # of a stored response, which only its own server has
    media: bool = False
    max_output_tokens: int | None = None
    tokens: bytes = b""  # if the prompt is given as token ids
    token_extras: _Extras = ()


class _Routing(msgspec.Struct, gc=False):
    """The fields that decide where a request may go."""

    model: Annotated[str, msgspec.Meta(max_length=1024)] | None = None  # the prefix index keeps it
    previous_response_id: str | None = None
    stream: msgspec.Raw = msgspec.Raw()
    # With these, a disaggregating router tells vLLM or SGLang which peer to connect to.
    kv_transfer_params: msgspec.Raw = msgspec.Raw()
    ec_transfer_params: msgspec.Raw = msgspec.Raw()
    bootstrap_host: msgspec.Raw = msgspec.Raw()


class _Body(_Routing, gc=False):
    """The fields of all five APIs. Whether they make sense is for the model server to say."""

    cache_salt: Any = None
    tools: Any = None
    system: Any = None
    instructions: Any = None
    messages: Any = None
    input: Any = None
    prompt: Any = None
    max_tokens: Any = None
    max_completion_tokens: Any = None
    max_output_tokens: Any = None


_decode = msgspec.json.Decoder(_Body).decode
_TRUE, _NULL = msgspec.Raw(b"true"), msgspec.Raw(b"null")


def read_request_body(body: bytes | bytearray, allow_peers: bool = False) -> RequestBody:
    try:
        if len(body) > _MAX_VALUES and sum(map(body.count, b",[{")) > _MAX_VALUES:
            fields = _Body(*msgspec.structs.astuple(msgspec.json.decode(body, type=_Routing)))
            fields.prompt = body[:_MAX_PROMPT_BYTES].decode(errors="replace")
        else:
            try:
                fields = _decode(body)
            except msgspec.DecodeError:
                fields = _decode(_strict_json(body))
        prompt, most = fields.prompt, fields.max_tokens
        has_more = fields.messages or fields.input or fields.system or fields.instructions
        if type(prompt) is str and not (has_more or fields.tools or fields.cache_salt):
            prompt, media, tokens, extras = prompt.encode(), False, b"", _NO_EXTRAS
        else:
            prompt, media, tokens, extras = _prompt(fields)
            most = fields.max_completion_tokens or most or fields.max_output_tokens
    except msgspec.ValidationError as error:
        raise Refusal(400, "invalid_body", f"The body is not a valid request: {error}.") from None
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise Refusal(400, "invalid_json", "The body is not valid JSON.") from None
    if fields.kv_transfer_params or fields.ec_transfer_params or fields.bootstrap_host:
        _refuse_peer_addresses(fields, allow_peers)
    return RequestBody(
        fields.model or "",
        prompt[:_MAX_PROMPT_BYTES],
        fields.stream == _TRUE,
        fields.previous_response_id or "",
        media,
        most if type(most) is int and 0 < most < 2**31 else None,
        tokens,
        extras,
    )


def request_body_if_any(body: bytes | bytearray, allow_peers: bool) -> RequestBody:
    """The body on a path that we do not know may be anything, such as a form with audio."""
    try:
        return read_request_body(body, allow_peers)
    except Refusal as refusal:
        if refusal.answer.error_code == _ROUTER_ONLY_FIELD:
            raise
        return RequestBody()


def _refuse_peer_addresses(fields: _Routing, allow_peers: bool) -> None:
    names_peer = {
        "kv_transfer_params": _ADDRESS_FIELD.search(fields.kv_transfer_params),
        "ec_transfer_params": _ADDRESS_FIELD.search(fields.ec_transfer_params),
        "bootstrap_host": fields.bootstrap_host and fields.bootstrap_host != _NULL,
    }
    for name, found in names_peer.items():
        if found and not allow_peers:
            raise Refusal(400, _ROUTER_ONLY_FIELD, f"Only a router may name a peer in `{name}`.")


def _strict_json(body: bytes | bytearray) -> bytes:
    """Model servers take more than strict JSON: a BOM, -Infinity, half a surrogate pair."""
    value = json.loads(body, parse_constant=str, parse_float=str)
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


class _Pieces(list[bytes]):
    media = False  # an image, video or audio is among them


def _prompt(body: _Body) -> tuple[bytes, bool, bytes, _Extras]:
    """The prompt, whether it has media, its token ids and their extras."""
    pieces = _Pieces()
    if body.cache_salt:
        _render(body.cache_salt, pieces)
    if body.tools:
        pieces.append(msgspec.json.encode(body.tools, order="sorted"))
    # A bare input is short for one user message, which is how the next turn will spell it.
    turns = {"role": "user", "content": body.input} if isinstance(body.input, str) else body.input
    for part in (body.system, body.instructions, body.messages, turns, body.prompt):
        if part:
            _render(part, pieces)
    tokens, extras = b"", _NO_EXTRAS
    if isinstance(body.prompt, list):
        with suppress(TypeError, OverflowError):
            tokens = array("I", body.prompt).tobytes()
    if isinstance(body.cache_salt, str) and body.cache_salt:
        extras = ((0, 1, body.cache_salt),)  # vLLM hashes it into the first block
    return b"".join(pieces), pieces.media, tokens, extras


def _render(value: object, pieces: _Pieces) -> None:
    if isinstance(value, str):
        pieces.append(value.encode())
    elif isinstance(value, dict):
        _render_object(value, pieces)
    elif isinstance(value, list):
        try:
            pieces.append(array("I", value).tobytes())  # token ids, at 4 bytes a token
        except (TypeError, OverflowError):
            _render_each(value, pieces)
    elif value is not None:
        pieces.append(msgspec.json.encode(value))


def _render_each(values: list[object], pieces: _Pieces) -> None:
    for value in values:
        if len(pieces) >= _MAX_PIECES:
            return
        _render(value, pieces)


def _render_object(value: dict[str, object], pieces: _Pieces) -> None:
    """A message or a part of one."""
    role, content = value.get("role"), value.get("content")
    if isinstance(role, str):
        pieces.append(f"\n<{role}>\n".encode())
        if isinstance(content, str) and len(value) == 2:  # as most are
            pieces.append(content.encode())
            return
    kind = value.get("type")
    rendered = [value[key] for key in sorted(value) if key not in _UNRENDERED]
    if isinstance(kind, str) and kind in _MEDIA:
        digest = hashlib.sha256(msgspec.json.encode(rendered, order="sorted")).digest()
        pieces.append(digest * _DIGESTS_PER_ATTACHMENT)
        pieces.media |= kind not in _DOCUMENTS
    else:
        _render_each(rendered, pieces)
