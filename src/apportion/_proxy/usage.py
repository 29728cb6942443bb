"""The token counts that a server reports in its reply."""

import re

# Inside a JSON string the quotes would be escaped, so generated text cannot match.
_COUNT = re.compile(rb'"([a-z_]{5,20})_tokens": ?([0-9]{1,9})\b')
_USAGE_BYTES = 1024

Usage = dict[bytes, bytes]  # each count's digits, by its name without `_tokens`


def find_usage(text: bytes) -> Usage:
    """The counts in the last `usage` object of a piece of JSON or of events."""
    start = text.rfind(b'"usage"')
    return dict(_COUNT.findall(text, start + 7, start + _USAGE_BYTES)) if start >= 0 else {}


def token_counts(usage: Usage) -> tuple[int, int | None, int | None]:
    """The prompt's tokens or 0, those of them that were cached, and the output's."""
    prompt = int(usage.get(b"prompt") or usage.get(b"input") or 0)
    cached, output = usage.get(b"cached"), usage.get(b"completion") or usage.get(b"output")
    if b"cache_read_input" in usage:  # Anthropic's API leaves these out of the input
        cached = usage[b"cache_read_input"]
        prompt += int(cached) + int(usage.get(b"cache_creation_input", 0))
    return prompt, int(cached) if cached else None, int(output) if output else None
