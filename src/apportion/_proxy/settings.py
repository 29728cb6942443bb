"""The proxy's options, and the endpoints that they name. Times are in seconds."""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from apportion._model.errors import InputError
from apportion._model.frozen import EMPTY

_HOST_AND_PORT = re.compile(r"(?:\[([^\]]+)\]|([^:\[\]]*)):([0-9]{1,5})")
_URL = re.compile(
    r"https?://([\w-]{1,63}(\.[\w-]{1,63})*\.?|\[[0-9a-f:.]+\])(:\d{1,5})?(/[\w.~%/-]*)?",
    re.ASCII | re.IGNORECASE,
)


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Address(Struct, frozen=True):
    tls: bool
    host: str  # to connect to
    port: int
    base_path: str
    server_name: str  # for the Host header and the certificate; under DNS discovery, not `host`

    @classmethod
    def parse(cls, url: str, field: str = "") -> "Address":
        if "@" in url:
            raise InputError("a URL must not hold a user name or password", field=field)
        problem = InputError(f"{url!r} is not a URL such as http://127.0.0.1:8000", field=field)
        if not _URL.fullmatch(url):
            raise problem
        try:
            parts = urlsplit(url)
            tls, host, port = parts.scheme == "https", parts.hostname or "", parts.port
        except ValueError:
            raise problem from None
        if port == 0:
            raise problem
        # People paste the base URL that they gave their OpenAI client.
        base_path = parts.path.rstrip("/").removesuffix("/v1")
        return cls(tls, host, port or (443 if tls else 80), base_path, host)

    @property
    def url(self) -> str:
        scheme = "https" if self.tls else "http"
        return f"{scheme}://{self.authority()}{self.base_path}"

    def authority(self, port: int = 0) -> str:
        """`host:port`, with its own port unless one is given."""
        return _authority(self.host, port or self.port)

    @property
    def host_header(self) -> str:
        return _authority(self.server_name, self.port).removesuffix(":443" if self.tls else ":80")


class EndpointSpec(Struct, frozen=True):
    """Where a model server is, and what the user said about it."""

    name: str  # what clients and metrics see; empty until discovery names one that the user did not
    address: Address
    labels: Mapping[str, str] = EMPTY
    cache_tokens: int | None = None
    rank: int = 0  # among the engines of its Pod, whose ports for KV events follow each other
    namespace: str = "default"


class Listener(Struct, frozen=True):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, option: str) -> "Listener":
        match = _HOST_AND_PORT.fullmatch(text)
        if not match or int(match[3]) > 65535:
            raise InputError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8080", field=option)
        return cls(match[1] or match[2] or "127.0.0.1", int(match[3]))

    def __str__(self) -> str:
        return _authority(self.host, self.port)


class ProxyLimits(Struct, frozen=True):
    max_body_bytes: int = 32 * 1024 * 1024
    max_held_bytes: int = 256 * 1024 * 1024
    max_header_bytes: int = 64 * 1024
    idle_timeout: float = 75  # above the 60 s for which load balancers tend to keep a connection
    reply_timeout: float = 600
    drain_timeout: float = 3600


class PoolSettings(Struct, frozen=True):
    """An InferencePool, and how to reach its API server."""

    namespace: str
    name: str
    kubeconfig: Path | None = None
    context: str = ""


class ExtProcSettings(Struct, frozen=True):
    listen: Listener
    health_listen: Listener | None = None
    tls: bool = True
    certificate: Path | None = None  # a folder; without one, the certificate signs itself


class ProxySettings(Struct, frozen=True, kw_only=True):
    listen: Listener | None
    ext_proc: ExtProcSettings | None = None
    admin_listen: Listener | None = None
    metrics_listen: Listener | None = None
    endpoints: tuple[str, ...] = ()
    endpoints_file: Path | None = None
    dns: tuple[str, ...] = ()
    pool: PoolSettings | None = None
    config: Path | None = None
    objectives: Mapping[str, int] = EMPTY  # their priorities
    access_log: Path | None = None
    recent_requests: int = 10_000
    allowed_paths: tuple[str, ...] = ()
    allow_peer_fields: bool = False
    endpoint_key: str = ""
    ca_file: Path | None = None
    scrape_interval: float = 0.5
    limits: ProxyLimits = ProxyLimits()
