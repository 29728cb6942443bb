"""Bytes from a client in, whole requests out."""

import re
from collections import deque
from typing import Any

import httptools
from msgspec import Struct
from msgspec.structs import astuple

from apportion._proxy.http.answers import Refusal
from apportion._proxy.http.fields import FieldCollector, Fields, HeaderView
from apportion._proxy.http.repeats import HEAD_END, NO_TEMPLATE, head_template

_ORIGIN = re.compile(rb"https?://[^/?]+", re.IGNORECASE)
_HOST = re.compile(rb"[\w.~%:\[\]-]*")
_HEAD = b"%b %b%b HTTP/1.1\r\nhost: %b\r\n%b%bvia: 1.%d apportion\r\n"
_SIZED_HEAD = _HEAD + b"content-length: %d\r\n\r\n"
_UNSIZED_HEAD = _HEAD + b"%.0a\r\n"  # takes the length, and writes none of it


class HttpRequest(Struct, gc=False):
    method: bytes
    target: bytes  # path and query, exactly as sent
    path: bytes
    fields: Fields
    headers: HeaderView  # of the forwarded fields
    legacy: bool  # HTTP/1.0, which knows neither chunks nor interim replies
    keep_alive: bool
    body: bytes | bytearray = b""

    @classmethod
    def of(
        cls, method: bytes, target: bytes, fields: Fields, legacy: bool, keep_alive: bool
    ) -> "HttpRequest":
        path, headers = target.partition(b"?")[0], HeaderView(fields.forwarded)
        return cls(method, target, path, fields, headers, legacy, keep_alive)

    @property
    def size(self) -> int:
        return len(self.target) + self.fields.size + len(self.body)

    def head_for(self, base_path: bytes, host: bytes, added_lines: bytes) -> bytes:
        """The head that a backend gets."""
        body = self.body
        head = _SIZED_HEAD if body or self.method not in (b"GET", b"HEAD") else _UNSIZED_HEAD
        lines, minor = self.fields.forwarded, not self.legacy
        return head % (
            self.method,
            base_path,
            self.target,
            host,
            lines,
            added_lines,
            minor,
            len(body),
        )

    def connection_line(self) -> bytes:
        """What the reply must say about the connection, where the version does not imply it."""
        if not self.keep_alive:
            return b"connection: close\r\n"
        return b"connection: keep-alive\r\n" if self.legacy else b""


class RequestReader(FieldCollector):
    """Reads one connection. After a refusal its framing is in doubt, so nothing more is read."""

    def __init__(self, max_header_bytes: int, max_body_bytes: int) -> None:
        super().__init__()
        self.ready: deque[HttpRequest] = deque()
        self.refusal: Refusal | None = None  # due once `ready` has been answered
        self.begun = False  # part of a request has arrived
        self.unfinished: HttpRequest | None = None  # its head has, but not all of its body
        self.expects_continue = False
        self._max_header_bytes = max_header_bytes
        self._max_body_bytes = max_body_bytes
        self._target = b""
        self._overhead = 0  # bytes since a head ended or a body grew
        self._template = NO_TEMPLATE  # of the last read, if that was one whole request
        self._repeated: tuple[Any, ...] = ()  # that request's fields, without its body
        self._parser = httptools.HttpRequestParser(self)

    @property
    def within_head(self) -> bool:
        """Unlike `begun`, this counts the blank lines that may come before a request."""
        return self._overhead > 0 and self.unfinished is None

    @property
    def held_bytes(self) -> int:
        """The size of all that was read and has not been taken from `ready`."""
        requests = [*self.ready, self.unfinished] if self.unfinished else self.ready
        return self._overhead + sum(each.size for each in requests)

    def feed(self, data: bytes) -> None:
        head, _, body = data.partition(HEAD_END)
        if head == self._template % len(body) and 0 < len(body) <= self._max_body_bytes:
            self.ready.append(HttpRequest(*self._repeated, body))  # type: ignore[call-arg]
            return
        unread, may_repeat = data, not (self.begun or self.ready)
        self._template = NO_TEMPLATE
        self._overhead += len(data)
        while unread and self.refusal is None:
            unread = self._parse(unread)
        if may_repeat and len(self.ready) == 1 and self.refusal is None:
            self._expect_repeats(self.ready[0], data)
        # The parser buffers a field, however long, until it ends.
        if self._overhead > self._max_header_bytes and self.refusal is None:
            self.refusal = self._headers_too_large()

    def discard(self) -> None:
        """Free the bodies now. The reader and its parser form a cycle, which is collected late."""
        self.ready.clear()
        self.unfinished = None

    def refuse(self, refusal: Refusal) -> None:
        """Drop the requests that were read, and read no more."""
        self.discard()
        self.refusal, self._template = refusal, NO_TEMPLATE

    def _expect_repeats(self, request: HttpRequest, data: bytes) -> None:
        if request.keep_alive and data.startswith(b"%b %b " % (request.method, request.target)):
            self._template = head_template(data, request.body)
            self._repeated = astuple(request)[:-1]

    def _parse(self, data: bytes) -> bytes:
        """Returns what is still to be parsed."""
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            offset: int = upgrade.args[0]
            self._decline_upgrade()
            return data[offset:]
        except httptools.HttpParserCallbackError as error:
            if not isinstance(error.__context__, Refusal):
                raise
            self.refusal = error.__context__
        except httptools.HttpParserError as error:
            self.refusal = _malformed(str(error))
        return b""

    def _decline_upgrade(self) -> None:
        """Carry on in HTTP/1.1. Java's client, for one, offers h2c with every request.

        The parser skips the body of such a request, and would take it for the next one. So a new
        parser is brought to the start of a body with the same framing.
        """
        request = self.ready.pop()
        framing = b"".join(
            b"%b: %b\r\n" % (name, request.fields.local[name])
            for name in (b"content-length", b"transfer-encoding")
            if name in request.fields.local
        )
        self._parser = httptools.HttpRequestParser(self)
        self._parser.feed_data(b"POST / HTTP/1.1\r\nhost: -\r\n%b\r\n" % framing)
        if self.unfinished is None:
            self.ready[-1] = request
        else:
            self._await_body(request)

    def on_url(self, part: bytes) -> None:
        self.begun = True
        self._target += part

    def on_headers_complete(self) -> None:
        parser = self._parser
        fields, target = self.take_fields(), self._target
        if fields.size + len(target) > self._max_header_bytes:
            raise self._headers_too_large()
        version, method = parser.get_http_version(), parser.get_method()
        if version not in ("1.1", "1.0"):
            raise Refusal(505, "http_version_not_supported", "Use HTTP/1.1.")
        if method in (b"CONNECT", b"TRACE"):
            raise Refusal(501, "method_not_supported", f"{method.decode()} is not supported.")
        legacy = version == "1.0"
        _check_head(fields.local, legacy)
        if declared_length(fields) > self._max_body_bytes:
            raise body_too_large(self._max_body_bytes)
        self._overhead = 0
        keep_alive = parser.should_keep_alive()
        self._await_body(HttpRequest.of(method, _origin_form(target), fields, legacy, keep_alive))

    def _await_body(self, request: HttpRequest) -> None:
        self.unfinished = request
        self.expects_continue = b"expect" in request.fields.local and not request.legacy

    def on_body(self, part: bytes) -> None:
        request = self.unfinished
        assert request is not None
        self._overhead = 0
        if not request.body:
            request.body = part
        elif isinstance(request.body, bytes):
            request.body = bytearray(request.body) + part
        else:
            request.body += part
        if len(request.body) > self._max_body_bytes:
            raise body_too_large(self._max_body_bytes)

    def on_message_complete(self) -> None:
        assert self.unfinished is not None
        self.ready.append(self.unfinished)
        self.unfinished = None
        self.begun = self.expects_continue = False
        self._target = b""
        self._overhead = 0
        self._drop_trailers()

    def _headers_too_large(self) -> Refusal:
        message = f"The request line and headers exceed {self._max_header_bytes} bytes."
        return Refusal(431, "headers_too_large", message)


def body_too_large(limit: int) -> Refusal:
    return Refusal(413, "body_too_large", f"The body exceeds {limit} bytes.")


def declared_length(fields: Fields) -> int:
    """The `Content-Length`, or 0 if there is none."""
    return int(fields.local.get(b"content-length", b"").lstrip(b"0") or 0)


def _malformed(why: str) -> Refusal:
    return Refusal(400, "malformed_request", f"The request is not valid HTTP: {why}.")


def _check_head(local: dict[bytes, bytes], legacy: bool) -> None:
    """The rules of RFC 9112 that the parser leaves to its user."""
    host = local.get(b"host", b"" if legacy else None)
    if host is None or not _HOST.fullmatch(host):
        raise _malformed("it needs one valid Host header")
    coding = local.get(b"transfer-encoding")
    if coding is not None:
        codings = [name.strip() for name in coding.lower().split(b",")]
        if legacy or b"content-length" in local or codings[-1] != b"chunked":
            raise _malformed("the length of its body is ambiguous")
        if len(codings) > 1:
            raise Refusal(501, "coding_not_supported", "Only the chunked coding is supported.")
    expectation = local.get(b"expect")
    if expectation is not None and expectation.lower() != b"100-continue":
        raise Refusal(417, "expectation_failed", "Only 100-continue can be expected.")


def _origin_form(target: bytes) -> bytes:
    """The path and query. A host named in the target is ignored, as the Host header is."""
    if b"#" in target:
        raise _malformed("its target has a fragment")
    if target.startswith(b"/") or not (origin := _ORIGIN.match(target)):
        return target
    return b"/" + target[origin.end() :].removeprefix(b"/")
