"""A backend's reply, framed afresh for the client."""

import re

from apportion._proxy.http.answers import STATUS_LINES
from apportion._proxy.http.replies import ReplyHead
from apportion._proxy.http.requests import HttpRequest


def interim_reply(head: ReplyHead, request: HttpRequest) -> bytes:
    """A 1xx reply as the client gets it. The proxy has dealt with `100 Continue` itself."""
    if request.legacy or head.status == 100:
        return b""
    return b"%b%b\r\n" % (STATUS_LINES[head.status], head.lines)


def with_relative_location(lines: bytes, host: bytes, base_path: bytes) -> bytes:
    """Header lines whose `Location` leads to the proxy, if it named the backend."""
    backend = rb"https?://%b%b/" % (re.escape(host), re.escape(base_path))
    return re.sub(rb"(?im)^(location: )%b/*" % backend, rb"\1/", lines)


class ReplyWriter:
    """A declared length is kept. Any other body is chunked, or for HTTP/1.0 ends at the close."""

    __slots__ = ("_chunked", "_unsent", "ends_at_close")

    def __init__(self, head: ReplyHead, request: HttpRequest, extra_lines: bytes) -> None:
        self._chunked = self.ends_at_close = False
        framing = b""
        if head.length is not None:
            framing = b"content-length: %d\r\n" % head.length
        elif not head.bodiless and request.legacy:
            self.ends_at_close = True
            request.keep_alive = False
        elif not head.bodiless:
            self._chunked = True
            framing = b"transfer-encoding: chunked\r\n"
        self._unsent = b"%b%b%b%b%b\r\n" % (
            STATUS_LINES[head.status],
            head.lines,
            extra_lines,
            framing,
            request.connection_line(),
        )

    def frame(self, body: bytes, last: bool) -> bytes:
        """The bytes to send for a piece of the body. The head goes with the first."""
        if self._chunked:
            if body:
                body = b"%x\r\n%b\r\n" % (len(body), body)
            if last:
                body += b"0\r\n\r\n"
        if self._unsent:
            body, self._unsent = self._unsent + body, b""
        return body
