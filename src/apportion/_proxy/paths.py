"""The paths that may reach a model server.

Paths are compared as they were sent, and sent on as they were compared. Nothing is decoded or
normalised, so there is no second spelling that could mean something else to a backend.
"""

import re
from collections.abc import Iterable

from apportion._model.errors import InputError

INFERENCE_PATHS = frozenset(
    {
        b"/v1/completions",
        b"/v1/chat/completions",
        b"/v1/responses",
        b"/v1/messages",
        b"/v1/embeddings",
    }
)

# No escapes, parameters, backslashes, or segments that are empty or all dots.
_PLAIN_PATH = re.compile(rb"(?:/(?!\.+(?:/|\Z))[\w.~:@-]+)*/?")


class AllowList:
    """Further paths that the user allows: `/exact`, or `/prefix/*` for all below a prefix."""

    def __init__(self, patterns: Iterable[str]) -> None:
        exact, prefixes = set(), []
        for pattern in patterns:
            path = pattern.encode(errors="replace")
            if path.endswith(b"/*"):
                path = path[:-1]
                prefixes.append(path)
            else:
                exact.add(path)
            if not path or not _PLAIN_PATH.fullmatch(path):
                raise InputError(
                    f"{pattern!r} is not a path such as /tokenize or /v1/audio/*",
                    field="--allow-path",
                )
        self._exact = frozenset(exact)
        self._prefixes = tuple(prefixes)

    def __contains__(self, path: bytes) -> bool:
        return path in self._exact or (
            path.startswith(self._prefixes) and _PLAIN_PATH.fullmatch(path) is not None
        )
