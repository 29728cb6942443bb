"""How a request to the API server can fail."""

import msgspec


class KubeError(Exception):
    """`maybe_applied` says that a write may have taken effect, though no answer said so."""

    maybe_applied = False


class WritesClosed(KubeError):
    """The write gate is closed, so nothing was sent."""


class CredentialsFailed(KubeError):
    """A token, certificate or exec plugin could not be used, so nothing was sent."""


class Untrusted(KubeError):
    """The server's certificate failed verification, so nothing was sent."""


class Unreachable(KubeError):
    """No usable answer came: the connection failed, broke or timed out."""

    def __init__(self, problem: str, *, maybe_applied: bool) -> None:
        super().__init__(problem)
        self.maybe_applied = maybe_applied


class ApiError(KubeError):
    """The server refused."""

    def __init__(self, code: int, message: str, retry_after: float | None = None) -> None:
        super().__init__(f"{message} (HTTP {code})")
        self.code = code
        self.message = message
        self.retry_after = retry_after


class Unauthorized(ApiError):
    """The credentials were not accepted."""


class Forbidden(ApiError):
    """RBAC or an admission plugin said no."""


class NotFound(ApiError):
    """The object, its namespace or its whole resource does not exist."""


class Conflict(ApiError):
    """The object, or its absence, is not as the write assumed. The change may be our own."""


class Expired(ApiError):
    """The server does not have that resource version or continue token: list again."""


class Invalid(ApiError):
    """The request itself is wrong, so it would fail again."""


class Throttled(ApiError):
    """The server is shedding load."""


class ServerError(ApiError):
    maybe_applied = True


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct):
    causes: list[_Cause] = []


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details = msgspec.field(default_factory=_Details)


_BY_CODE: dict[int, type[ApiError]] = {
    400: Invalid,
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Expired,
    422: Invalid,
    429: Throttled,
}


def api_error(code: int, body: bytes, retry_after: str = "") -> ApiError:
    """The error for an answer. Its body is a Status, unless a proxy wrote it."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError):
        status = _Status(message=body[:200].decode(errors="replace").strip())
    code = code or status.code
    kind = _BY_CODE.get(code, ServerError if code >= 500 else ApiError)
    if any(cause.reason == "ResourceVersionTooLarge" for cause in status.details.causes):
        kind = Expired
    wait = float(retry_after) if retry_after.isdecimal() else None
    return kind(code, status.message or status.reason or "the request failed", wait)
