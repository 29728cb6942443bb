"""The ext-proc listener's TLS: a certificate from a folder, or one that signs itself."""

import logging
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from apportion._files import read_text
from apportion._model.errors import InputError

log = logging.getLogger(__name__)


class Certificate:
    """The folder holds `tls.crt` and `tls.key`, as a mounted Secret does."""

    def __init__(self, folder: Path | None) -> None:
        """Raises InputError."""
        self._folder = folder
        self._pem = self._read()
        self._current = self._context_for(self._pem)
        self.context = self._context_for(self._pem)
        self.context.sni_callback = self._choose

    def reload(self) -> None:
        """Take up a renewed certificate for new connections. Raises InputError, and keeps ours."""
        if self._folder is not None and (pem := self._read()) != self._pem:
            self._current, self._pem = self._context_for(pem), pem
            log.info("reloaded the certificate in %s", self._folder)

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self._current

    def _read(self) -> str:
        if self._folder is None:
            return _self_signed()
        return "\n".join(read_text(self._folder / name) for name in ("tls.crt", "tls.key"))

    def _context_for(self, pem: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["h2"])
        try:
            # The ssl module takes a key only from a file. This folder is private and short-lived.
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "server.pem")
                path.write_text(pem)
                context.load_cert_chain(path, password="")
        except ssl.SSLError:
            problem = "tls.crt and tls.key are not a PEM certificate and its unencrypted key"
            raise InputError(problem, file=str(self._folder)) from None
        except OSError as error:
            raise InputError(f"TLS needs a writable temporary folder: {error.strerror}") from None
        return context


def _self_signed() -> str:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=apportion")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=3650))
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return (certificate.public_bytes(pem) + private).decode()
