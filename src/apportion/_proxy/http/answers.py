"""Replies that the proxy makes itself, with errors in OpenAI's shape."""

from email.utils import formatdate
from http import HTTPStatus

import msgspec

_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
STATUS_LINES = {
    status: b"HTTP/1.1 %d %b\r\n" % (status, _PHRASES.get(status, b""))
    for status in range(100, 600)
}
CONTINUE = STATUS_LINES[100] + b"\r\n"


class Answer(msgspec.Struct, frozen=True):
    status: int
    body: bytes  # JSON
    extra_lines: bytes = b""
    error_code: str = ""  # set if it is a refusal

    def head(self, connection_line: bytes) -> bytes:
        return b"%bdate: %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n" % (
            STATUS_LINES[self.status],
            formatdate(usegmt=True).encode(),
            len(self.body),
            self.extra_lines + connection_line,
        )


class Refusal(Exception):
    """A request that gets an error from the proxy. The message never quotes the prompt."""

    def __init__(self, status: int, code: str, message: str, extra_lines: bytes = b"") -> None:
        super().__init__(message)
        kind = "invalid_request_error" if status < 500 else "server_error"
        if status == 429:
            kind = "rate_limit_error"
        error = {"message": message, "type": kind, "param": None, "code": code}
        self.answer = Answer(status, msgspec.json.encode({"error": error}), extra_lines, code)
