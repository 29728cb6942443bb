"""The paths that may reach a model server.

Paths are compared as they were sent, and sent on as they were compared. Nothing is decoded or
normalised, so there is no second spelling that could mean something else to a backend.
"""

import re
from collections.abc import Iterable

from apportion._model.errors import InputError

INFERENCE_PATHS = {
    b"/v1/completions",
    b"/v1/chat/completions",
    b"/v1/responses",
    b"/v1/responses/compact",
    b"/v1/responses/input_tokens",
    b"/v1/messages",
    b"/v1/messages/count_tokens",
    b"/v1/embeddings",
}

_STORED_RESPONSE = re.compile(rb"/v1/responses/([\w-][\w=-]*)(/.*)?")
# The calls on a stored response, as a method and the rest of the path.
_CALLS = {(b"GET", None), (b"DELETE", None), (b"POST", b"/cancel"), (b"GET", b"/input_items")}

# No escapes, parameters, backslashes, or segments that are empty or all dots.
_PLAIN_PATH = re.compile(rb"(?:/(?!\.+(?:/|\Z))[\w.~:@-]+)*/?")


class AllowList:
    """Further paths that the user allows: `/exact`, or `/prefix/*` for all below a prefix."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._exact: set[bytes] = set()
        self._prefixes: tuple[bytes, ...] = ()
        for pattern in patterns:
            path = pattern.encode(errors="replace")
            if path.endswith(b"/*"):
                path = path[:-1]
                self._prefixes += (path,)
            else:
                self._exact.add(path)
            if not path or not _PLAIN_PATH.fullmatch(path):
                problem = f"{pattern!r} is not a path such as /tokenize or /v1/audio/*"
                raise InputError(problem, field="--allow-path")

    def __contains__(self, path: bytes) -> bool:
        return path in self._exact or (
            path.startswith(self._prefixes) and _PLAIN_PATH.fullmatch(path) is not None
        )


def stored_response_call(method: bytes, path: bytes, allowed: AllowList) -> str:
    """The id of the stored response that a call is about, or "" if it is no such call."""
    found = None if path in INFERENCE_PATHS else _STORED_RESPONSE.fullmatch(path)
    if found and ((method, found[2]) in _CALLS or path in allowed):
        return found[1].decode()
    return ""
