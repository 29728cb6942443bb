"""Where the API server is, and the TLS and headers that each request to it needs."""

import asyncio
import logging
import ssl
import tempfile
import time
from pathlib import Path

from msgspec import Struct

from apportion._kube.credentials import Credential, CredentialSource
from apportion._kube.errors import CredentialsFailed

log = logging.getLogger(__name__)

_RETRY_RENEWAL_SECONDS = 5


class Connection(Struct, frozen=True):
    server: str
    credentials: CredentialSource
    authority: bytes = b""  # PEM; empty means the system's authorities
    verify: bool = True
    server_name: str = ""  # the name in the certificate, if not the server's own
    proxy: str = ""
    impersonation: tuple[tuple[str, str], ...] = ()  # headers


class Identity(Struct, frozen=True):
    credential: Credential
    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext


class Authenticator:
    """Keeps the current identity. However many requests wait, it is renewed once."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._identity: Identity | None = None
        self._renew_at = 0.0
        self._renewal: asyncio.Task[Identity] | None = None

    async def identity(self) -> Identity:
        if self._identity and time.time() < self._renew_at:
            return self._identity
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
        # A request that gives up must not kill a slow plugin that the next one needs.
        return await asyncio.shield(self._renewal)

    def refused(self, identity: Identity) -> None:
        if identity is self._identity:
            self._identity = None

    def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()

    async def _renew(self) -> Identity:
        try:
            credential = await self._connection.credentials.fetch()
            self._identity = self._identity_for(credential)
            self._renew_at = credential.renew_at
        except CredentialsFailed as error:
            if self._identity is None:
                raise
            log.warning("keeping the old credentials", extra={"error": str(error)})
            self._renew_at = time.time() + _RETRY_RENEWAL_SECONDS
        return self._identity

    def _identity_for(self, credential: Credential) -> Identity:
        headers = self._connection.impersonation
        if credential.token:
            headers += (("Authorization", f"Bearer {credential.token}"),)
        if not all(f"{name}{value}".isprintable() for name, value in headers):
            raise CredentialsFailed("the token or user name holds a control character")
        # Connections are pooled by context: a new certificate needs a new one, a new token not.
        old = self._identity
        if old and old.credential.certificate == credential.certificate:
            return Identity(credential, headers, old.tls)
        return Identity(credential, headers, _tls_context(self._connection, credential))


def _tls_context(connection: Connection, credential: Credential) -> ssl.SSLContext:
    # Not the default context: from Python 3.13 that refuses many clusters' own authorities.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if not connection.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif connection.authority:
            context.load_verify_locations(cadata=connection.authority.decode("ascii", "ignore"))
        else:
            context.load_default_certs()
    except (ssl.SSLError, ValueError):
        raise CredentialsFailed("the certificate authority is not a PEM certificate") from None
    if not credential.certificate:
        return context
    try:
        load_key_pair(context, credential.certificate + b"\n" + credential.key)
    except OSError as error:
        raise CredentialsFailed(f"cannot use the client certificate and key: {error}") from None
    return context


def load_key_pair(context: ssl.SSLContext, pem: bytes) -> None:
    # The ssl module takes a key only from a file. This folder is private and short-lived.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pair.pem")
        path.write_bytes(pem)
        context.load_cert_chain(path, password="")
