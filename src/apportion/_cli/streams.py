"""Standard output and error, which record a failed write so that the exit code can report it."""

import io
import os
import select
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class StandardStream(io.FileIO):
    """Records a failed write and does not raise: Typer would exit 1, and a server would stop."""

    failure: OSError | None = None

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            # Another process that shares the descriptor may have made it non-blocking.
            while (written := super().write(data)) is None:
                select.select([], [self], [])
        except OSError as error:
            self.failure = self.failure or error
            return memoryview(data).nbytes
        return written


def replace_stream(name: str, descriptor: int) -> StandardStream:
    """Put a StandardStream under `sys.stdout` or `sys.stderr`."""
    original = getattr(sys, name)
    if original is None:
        # It is closed. Writes must fail, and not reach the next file or socket that is opened.
        os.dup2(os.open(os.devnull, os.O_RDONLY), descriptor)
    stream = StandardStream(descriptor, "w", closefd=False)
    encoding = original.encoding if original else "utf-8"
    buffer = io.BufferedWriter(stream)
    setattr(sys, name, io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True))
    return stream
