"""Heads that differ only in their length.

A client sends the same headers again and again, and so does a server within one second. Parsing a
head costs a callback for each field. So when a message comes whole in one read, its head is kept as
a template, and the next one that equals the template, filled in with its own length, is not parsed.
"""

import re

HEAD_END = b"\r\n\r\n"
NO_TEMPLATE = HEAD_END + b"%d"  # no head has its own end in it

_LENGTH = re.compile(rb"\r\ncontent-length: ([1-9][0-9]*)(?=\r\n|\Z)", re.IGNORECASE)


def head_template(data: bytes, body: bytes | bytearray) -> bytes:
    """The head with `%d` for its length, if the data is just one message with this body."""
    head = data[: max(len(data) - len(body) - len(HEAD_END), 0)].replace(b"%", b"%%")
    found = _LENGTH.search(head)
    if not found or int(found[1]) != len(body) or data.partition(HEAD_END)[2] != body:
        return NO_TEMPLATE
    return b"%b%%d%b" % (head[: found.start(1)], head[found.end(1) :])
