"""Bytes from a backend in, a reply's head and the pieces of its body out."""

import httptools
from msgspec import Struct

from apportion._proxy.http.fields import FieldCollector

MAX_HEADER_BYTES = 64 * 1024


class BadReply(Exception):
    """The backend broke the protocol."""


class _ReplyEnded(Exception):
    """Stops the parser where a reply has ended, whatever follows."""


class ReplyHead(Struct, gc=False):
    status: int
    lines: bytes
    length: int | None  # as declared
    bodiless: bool = False  # whatever length is declared


class ReplyReader(FieldCollector):
    """Reads one connection. Its user empties `interim` and `body` after each `feed`."""

    def __init__(self) -> None:
        super().__init__()
        self.interim: list[ReplyHead] = []
        self.head: ReplyHead | None = None
        self.body: list[bytes] = []
        self.complete = False
        self.reusable = False
        self.ends_at_close = False
        self._head_only = False
        self._overhead = 0  # bytes since a head ended or a body grew
        self.on_body = self.body.append  # spares a Python call for each streamed event
        self._parser = httptools.HttpResponseParser(self)

    def expect_reply(self, method: bytes) -> None:
        self.head = None
        self.complete = False
        self._head_only = method == b"HEAD"

    def feed(self, data: bytes) -> None:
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
        status, fields = self._parser.get_status_code(), self._take_fields()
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
