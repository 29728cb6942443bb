"""Where a model server is, and what the user said about it."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec import Struct

from apportion._model.errors import InputError
from apportion._model.frozen import EMPTY

_URL = re.compile(
    r"https?://([\w-]{1,63}(\.[\w-]{1,63})*\.?|\[[0-9a-f:.]+\])(:\d{1,5})?(/[\w.~%/-]*)?",
    re.ASCII | re.IGNORECASE,
)


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Address(Struct, frozen=True):
    tls: bool
    host: str  # to connect to
    port: int
    base_path: str
    server_name: str  # for the Host header and the certificate; under DNS discovery, not `host`

    @classmethod
    def parse(cls, url: str) -> "Address":
        if "@" in url:
            raise InputError("a URL must not hold a user name or password")
        problem = InputError(f"{url!r} is not a URL such as http://127.0.0.1:8000")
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
        return f"{scheme}://{authority(self.host, self.port)}{self.base_path}"

    @property
    def host_header(self) -> str:
        return authority(self.server_name, self.port).removesuffix(":443" if self.tls else ":80")


class EndpointSpec(Struct, frozen=True):
    name: str  # what clients and metrics see; empty until discovery names one that the user did not
    address: Address
    labels: Mapping[str, str] = EMPTY
    cache_tokens: int | None = None
