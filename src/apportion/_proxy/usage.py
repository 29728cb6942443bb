"""The token counts that a server reports in its reply."""

import re
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

# Inside a JSON string the quotes would be escaped, so generated text cannot match.
_USAGE = re.compile(rb'"usage":\s*(\{(?:[^{}]++|\{[^{}]*+\})*+\})')
_Count = Annotated[int, Meta(ge=0, le=2**31)]


class _Details(Struct, frozen=True, gc=False):
    cached_tokens: _Count | None = None


class Usage(Struct, frozen=True, gc=False):
    """The first three are as in OpenAI's completions. `find_usage` fills them from the rest."""

    prompt_tokens: _Count | None = None
    completion_tokens: _Count | None = None
    prompt_tokens_details: _Details | None = None
    input_tokens: _Count | None = None
    output_tokens: _Count | None = None
    input_tokens_details: _Details | None = None
    cache_read_input_tokens: _Count | None = None
    cache_creation_input_tokens: _Count | None = None

    @property
    def cached_tokens(self) -> int | None:
        return self.prompt_tokens_details.cached_tokens if self.prompt_tokens_details else None


NO_USAGE = Usage()
_decode = msgspec.json.Decoder(Usage).decode


def find_usage(text: bytes, earlier: Usage = NO_USAGE) -> Usage:
    """The last `usage` in a piece of JSON or of events, with what an `earlier` event said."""
    found = _USAGE.match(text, text.rfind(b'"usage"'))
    try:
        usage = _decode(found[1]) if found else NO_USAGE
    except (ValueError, msgspec.DecodeError, RecursionError):
        return earlier
    return usage if usage.prompt_tokens is not None else _from_input_and_output(usage, earlier)


def _from_input_and_output(usage: Usage, earlier: Usage) -> Usage:
    prompt, details = usage.input_tokens, usage.input_tokens_details
    if (cached := usage.cache_read_input_tokens) is not None:
        # Anthropic's API leaves these out of the input.
        prompt = (prompt or 0) + cached + (usage.cache_creation_input_tokens or 0)
        details = _Details(cached)
    details = details or earlier.prompt_tokens_details
    return Usage(prompt or earlier.prompt_tokens, usage.output_tokens, details)
