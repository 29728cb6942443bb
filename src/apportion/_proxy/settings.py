"""The proxy's options. Times are in seconds."""

import re
from pathlib import Path

from msgspec import Struct

from apportion._model.errors import InputError
from apportion._proxy.endpoint_spec import authority

_HOST_AND_PORT = re.compile(r"(?:\[([^\]]+)\]|([^:\[\]]*)):([0-9]{1,5})")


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
        return authority(self.host, self.port)


class ProxyLimits(Struct, frozen=True):
    max_body_bytes: int = 32 * 1024 * 1024
    max_held_bytes: int = 256 * 1024 * 1024
    max_header_bytes: int = 64 * 1024
    idle_timeout: float = 75  # above the 60 s for which load balancers tend to keep a connection
    reply_timeout: float = 600
    drain_timeout: float = 3600


class ProxySettings(Struct, frozen=True, kw_only=True):
    listen: Listener
    admin_listen: Listener | None = None
    metrics_listen: Listener | None = None
    endpoints: tuple[str, ...] = ()
    endpoints_file: Path | None = None
    dns: tuple[str, ...] = ()
    config: Path | None = None
    allowed_paths: tuple[str, ...] = ()
    endpoint_key: str = ""
    ca_file: Path | None = None
    scrape_interval: float = 0.5
    limits: ProxyLimits = ProxyLimits()
