"""Who we are to the API server: tokens and client certificates, renewed as they change."""

import asyncio
import math
import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from apportion._kube.errors import CredentialsFailed

_REREAD_SECONDS = 60  # The kubelet replaces a token long before it expires.
_EXPIRY_MARGIN_SECONDS = 10
_PLUGIN_SECONDS = 300  # A person may have to log in through a browser.


class Credential(Struct, frozen=True):
    token: str = ""
    certificate: bytes = b""  # PEM
    key: bytes = b""
    renew_at: float = math.inf  # seconds since 1970

    def __repr__(self) -> str:
        return "Credential(...)"


class CredentialSource(Protocol):
    async def fetch(self) -> Credential:
        """Called at first use, from `renew_at`, and when the server refuses the last one."""


class Stored:
    """Each part is given in place, or is a file, which is read again every minute."""

    def __init__(
        self, token: bytes | Path = b"", certificate: bytes | Path = b"", key: bytes | Path = b""
    ) -> None:
        self._parts = token, certificate, key

    async def fetch(self) -> Credential:
        try:
            token, certificate, key = (
                part.read_bytes() if isinstance(part, Path) else part for part in self._parts
            )
        except OSError as error:
            raise CredentialsFailed(f"cannot read {error.filename}: {error.strerror}") from None
        renew_at = time.time() + _REREAD_SECONDS
        return Credential(token.decode(errors="replace").strip(), certificate, key, renew_at)


class _ExecStatus(Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiry: datetime | None = msgspec.field(default=None, name="expirationTimestamp")


class _ExecCredential(Struct, rename="camel"):
    api_version: str
    status: _ExecStatus


class ExecPlugin(Struct, frozen=True):
    """A program that prints an ExecCredential."""

    command: str
    args: Sequence[str]
    env: Mapping[str, str]
    api_version: str
    may_prompt: bool
    install_hint: str
    cluster: Mapping[str, Any] | None  # told to the plugin if it asks

    def __repr__(self) -> str:
        return f"ExecPlugin({self.command!r})"

    async def fetch(self) -> Credential:
        try:
            answer = msgspec.json.decode(await self._run(), type=_ExecCredential)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self._failed(f"did not print an ExecCredential: {error}") from None
        status = answer.status
        if answer.api_version != self.api_version:
            raise self._failed(f"answered in {answer.api_version}, not {self.api_version}")
        certificate, key = status.client_certificate_data or "", status.client_key_data or ""
        if not status.token and not (certificate and key):
            raise self._failed("gave neither a token nor a certificate and key")
        expiry = status.expiry.timestamp() if status.expiry else math.inf
        # Plugins hand out a cached credential to its last second; do not ask on every request.
        renew_at = max(expiry - _EXPIRY_MARGIN_SECONDS, time.time() + 1)
        return Credential(status.token or "", certificate.encode(), key.encode(), renew_at)

    async def _run(self) -> bytes:
        interactive = self.may_prompt and sys.stdin is not None and sys.stdin.isatty()
        spec = {"interactive": interactive} | ({"cluster": self.cluster} if self.cluster else {})
        question = {"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec}
        info = {"KUBERNETES_EXEC_INFO": msgspec.json.encode(question).decode()}
        try:
            process = await asyncio.create_subprocess_exec(
                self.command,
                *self.args,
                env={**os.environ, **self.env, **info},
                stdin=None if interactive else asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
            )
        except (OSError, ValueError) as error:
            raise self._failed(f"cannot be run: {error}. {self.install_hint}".strip()) from None
        try:
            output, _ = await asyncio.wait_for(process.communicate(), _PLUGIN_SECONDS)
        except TimeoutError:
            raise self._failed(f"gave no answer in {_PLUGIN_SECONDS} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    process.kill()
        if process.returncode:
            raise self._failed(f"exited with code {process.returncode}")
        return output

    def _failed(self, problem: str) -> CredentialsFailed:
        return CredentialsFailed(f"the credential plugin {self.command} {problem}")
