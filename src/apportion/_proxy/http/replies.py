"""A backend's reply: read as a head and the pieces of a body, then framed for the client."""

import re

import httptools
from msgspec import Struct

from apportion._proxy.http.answers import STATUS_LINES
from apportion._proxy.http.fields import FieldCollector
from apportion._proxy.http.repeats import HEAD_END, NO_TEMPLATE, head_template
from apportion._proxy.http.requests import HttpRequest

MAX_HEADER_BYTES = 64 * 1024
_WHOLE_REPLY = STATUS_LINES[200] + b"%b%bcontent-length: %d\r\n\r\n%b"


class BadReply(Exception):
    """The backend broke the protocol."""


class _ReplyEnded(Exception):
    """Stops the parser where a reply has ended, whatever follows."""


class ReplyHead(Struct, gc=False):
    status: int
    lines: bytes
    length: int | None  # as declared
    bodiless: bool = False  # whatever length is declared

    def as_interim(self, request: HttpRequest) -> bytes:
        """A 1xx reply as the client gets it. The proxy has dealt with `100 Continue` itself."""
        if request.legacy or self.status == 100:
            return b""
        return b"%b%b\r\n" % (STATUS_LINES[self.status], self.lines)

    def make_location_relative(self, host: bytes, base_path: bytes) -> None:
        """Have `Location` lead to the proxy, if it names the backend."""
        backend = rb"https?://%b%b/" % (re.escape(host), re.escape(base_path))
        self.lines = re.sub(rb"(?im)^(location: )%b/*" % backend, rb"\1/", self.lines)


class LastReply(Struct):
    """The last `200` that came whole in one read, on any of a backend's connections."""

    template: bytes = NO_TEMPLATE
    lines: bytes = b""


class ReplyReader(FieldCollector):
    """Reads one connection. Its user empties `interim` and `body` after each `feed`."""

    def __init__(self, last: LastReply) -> None:
        super().__init__()
        self.awaited = False  # a reply is, and no byte of it has come
        self.repeats = False  # it is a whole `200` in one piece, with a head that was seen before
        self.interim: list[ReplyHead] = []
        self.head: ReplyHead | None = None
        self.body: list[bytes] = []
        self.complete = False
        self.reusable = False
        self.ends_at_close = False
        self._last = last
        self._head_only = False
        self._overhead = 0  # bytes since a head ended or a body grew
        self.on_body = self.body.append  # spares a Python call for each streamed event
        self._parser = httptools.HttpResponseParser(self)

    def expect_reply(self, method: bytes) -> None:
        self.head = None
        self.complete = self.repeats = False
        self.awaited = True
        self._head_only = method == b"HEAD"

    def feed(self, data: bytes) -> None:
        if not self.awaited or self._head_only:
            self.awaited = False
            self._parse(data)
            return
        self.awaited, last = False, self._last
        head, _, body = data.partition(HEAD_END)
        if body and head == last.template % len(body):
            self.head = ReplyHead(200, last.lines, len(body))
            self.body.append(body)
            self.complete = self.reusable = self.repeats = True
            return
        self._parse(data)
        if self.head and self.head.status == 200 and self.complete and self.reusable:
            last.template, last.lines = head_template(data, b"".join(self.body)), self.head.lines

    def _parse(self, data: bytes) -> None:
        self._overhead += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.reusable = False
            if not self.complete:
                cause = error.__context__
                raise BadReply(str(cause if isinstance(cause, BadReply) else error)) from None
        if self.body:
            self._overhead = 0
        elif self._overhead > MAX_HEADER_BYTES:
            raise BadReply("its headers are too large")

    def on_message_begin(self) -> None:
        if self.complete:
            raise _ReplyEnded

    def on_headers_complete(self) -> None:
        status, fields = self._parser.get_status_code(), self.take_fields()
        declared = fields.local.get(b"content-length")
        coding = fields.local.get(b"transfer-encoding")
        if fields.size > MAX_HEADER_BYTES:
            raise BadReply("its headers are too large")
        if status == 101 or not 100 <= status < 600:
            raise BadReply(f"its status is {status}")
        if coding is not None and (coding.lower() != b"chunked" or declared is not None):
            raise BadReply("the length of its body is ambiguous")
        self._overhead = 0
        length = None if declared is None else int(declared)
        if status < 200:
            if coding or length:
                raise BadReply("an interim reply has a body")
            self.interim.append(ReplyHead(status, fields.forwarded, None))
            return
        self.head = head = ReplyHead(status, fields.forwarded, None if status == 204 else length)
        self.reusable = self._parser.should_keep_alive()
        self.ends_at_close = length is None and coding is None
        if self._head_only or status in (204, 304):
            head.bodiless = True
            # The parser cannot be told that a declared body will not come.
            if self._head_only or coding or length:
                self.complete = True
                raise _ReplyEnded

    def on_message_complete(self) -> None:
        self.complete = self.head is not None
        self._drop_trailers()


def whole_reply(head: ReplyHead, extra_lines: bytes, body: bytes) -> bytes:
    """What a ReplyWriter makes of a whole `200` with a length, for HTTP/1.1 with keep-alive."""
    return _WHOLE_REPLY % (head.lines, extra_lines, len(body), body)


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
        status, connection = STATUS_LINES[head.status], request.connection_line()
        self._unsent = b"".join((status, head.lines, extra_lines, framing, connection, b"\r\n"))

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
