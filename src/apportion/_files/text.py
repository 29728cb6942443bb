"""A file's text, whatever its compression and encoding."""

import codecs
import gzip
import io
import json
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from apportion._files.limits import GZIP_ALLOWANCE, MAX_BYTES, MAX_GZIP_RATIO, MIB
from apportion._model.errors import InputError

PathLike = str | os.PathLike[str]
STDIN = "-"
Steps = tuple[str | int, ...]  # the keys and indexes that lead to a value

_GZIP_MAGIC = b"\x1f\x8b"
_TOO_LARGE = f"holds more than {MAX_BYTES // MIB:,} MiB; split it into several files"


class Mark(NamedTuple):
    line: int  # from 1
    column: int  # from 0


def read_text(path: PathLike) -> str:
    """The text of a file, or of standard input for `-`. Line endings are left as they are."""
    with errors_naming(path):  # Decoding too may run out of memory.
        return read_utf8(path).decode()


def read_utf8(path: PathLike) -> bytes:
    """As `read_text`, but as valid UTF-8, which the parsers take without a copy."""
    with errors_naming(path):
        data = _read(path)
        if data.startswith(_GZIP_MAGIC):
            data = _gunzip(data)
        return _as_utf8(data)


def display_name(path: PathLike) -> str:
    return "standard input" if path == STDIN else os.fspath(path)


def line_at(data: bytes, offset: int) -> int:
    return data.count(b"\n", 0, offset) + 1


@contextmanager
def errors_naming(path: PathLike) -> Iterator[None]:
    """Give the file's name to each InputError raised inside, and turn I/O errors into such."""
    file = display_name(path)
    try:
        yield
    except InputError as error:
        error.file = error.file or file
        raise
    except FileNotFoundError:
        raise InputError("no such file or folder", file=file) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}", file=file) from None
    except MemoryError:
        raise InputError("is too large for the memory available", file=file) from None


def _read(path: PathLike) -> bytes:
    if path == STDIN:
        if sys.stdin is None:
            raise InputError("is closed")
        return _read_stream(sys.stdin.buffer)
    if "\0" in os.fspath(path):
        raise FileNotFoundError
    with Path(path).open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size  # 0 for a pipe or a device
        if size > MAX_BYTES:
            raise InputError(_TOO_LARGE)
        return stream.read() if size else _read_stream(stream)


def _read_stream(stream: IO[bytes]) -> bytes:
    buffer = io.BytesIO()
    while chunk := stream.read(MIB):
        buffer.write(chunk)
        if buffer.tell() > MAX_BYTES:
            raise InputError(_TOO_LARGE)
    return buffer.getvalue()


def _gunzip(data: bytes) -> bytes:
    packed, unpacked = io.BytesIO(data), io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=packed) as stream:
            while chunk := stream.read(MIB):
                unpacked.write(chunk)
                _check_expansion(packed.tell(), unpacked.tell())
    except EOFError:
        raise InputError("the gzip data ends early; the file is truncated") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"the gzip data is damaged: {error}") from None
    return unpacked.getvalue()


def _check_expansion(packed: int, unpacked: int) -> None:
    """Checks the part read so far, so that a large bomb is refused as quickly as a small one."""
    if unpacked > GZIP_ALLOWANCE + MAX_GZIP_RATIO * packed:
        raise InputError(
            f"expands to more than {MAX_GZIP_RATIO} times its size, as a gzip bomb does; "
            "if it is real, unpack it first"
        )
    if unpacked > MAX_BYTES:
        raise InputError(f"once unpacked from gzip, {_TOO_LARGE}")


def _as_utf8(data: bytes) -> bytes:
    # These two answers come from a byte order mark. Others are guesses, wrong for binary files.
    if (encoding := json.detect_encoding(data)) in ("utf-16", "utf-32"):
        try:
            data = data.decode(encoding).encode()
        except UnicodeDecodeError as error:
            raise InputError(f"is not valid {encoding.upper()}: {error.reason}") from None
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"\0" in data:
        raise InputError("is a binary file, or UTF-16 with no byte order mark; expected text")
    if not data.isascii():
        try:
            data.decode()
        except UnicodeDecodeError as error:
            raise InputError(
                f"byte 0x{data[error.start]:02x} is not UTF-8: "
                "the file is binary, truncated or in another encoding",
                line=line_at(data, error.start),
            ) from None
        # Files that were joined end to end, or converted, may have more marks.
        data = data.replace(b"\n" + codecs.BOM_UTF8, b"\n").removeprefix(codecs.BOM_UTF8)
    return data
