"""The webhook's certificates, which its replicas share in a Secret.

Each signs itself, and the API server is told to trust them all. A new one is added months before
it is served, so no replica ever serves one that the API server has not heard of.
"""

import base64
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import Struct

from apportion._kube.client import KubeClient
from apportion._kube.errors import NotFound
from apportion._kube.resources import ApiResource, Key

_SECRETS = ApiResource("", "v1", "secrets", "Secret", namespaced=True)
_LIFETIME = timedelta(days=365)
_ADD_NEXT = timedelta(days=120)  # before the last one expires
_SERVE_NEXT = timedelta(days=30)
_CLOCK_SKEW = timedelta(days=1)
_PEM = serialization.Encoding.PEM


class IssuedCertificate(Struct, frozen=True, order=True):
    expires: datetime
    public: bytes  # PEM
    with_key: bytes


async def renewed(
    client: KubeClient, key: Key, host: str, now: datetime
) -> list[IssuedCertificate]:
    """Those in force, oldest first. Raises Conflict if another replica renewed them just now."""
    try:
        secret = await client.get(_SECRETS, key)
    except NotFound:
        secret = {"metadata": {"namespace": key.namespace, "name": key.name}}
    stored = _read((secret.get("data") or {}).values(), host)
    certificates = sorted(each for each in stored if each.expires > now)
    if not certificates or certificates[-1].expires - now < _ADD_NEXT:
        certificates.append(issue(host, now))
        data = {
            f"{i}.pem": base64.b64encode(c.with_key).decode() for i, c in enumerate(certificates)
        }
        write = client.update if "uid" in secret["metadata"] else client.create
        await write(_SECRETS, secret | {"data": data})
    return certificates


def to_serve(certificates: list[IssuedCertificate], now: datetime) -> IssuedCertificate:
    return next(each for each in certificates if each.expires - now > _SERVE_NEXT)


def ca_bundle(certificates: Iterable[IssuedCertificate]) -> str:
    return base64.b64encode(b"".join(each.public for each in certificates)).decode()


def issue(host: str, now: datetime) -> IssuedCertificate:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host.partition(".")[0])])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    public, plain = certificate.public_bytes(_PEM), serialization.NoEncryption()
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, plain)
    return IssuedCertificate(certificate.not_valid_after_utc, public, public + private)


def _read(values: Iterable[str], host: str) -> Iterator[IssuedCertificate]:
    """Those that can be served for this host."""
    for pem in map(base64.b64decode, values):
        with suppress(ValueError, TypeError, x509.ExtensionNotFound):
            certificate = x509.load_pem_x509_certificate(pem)
            key = serialization.load_pem_private_key(pem, password=None)
            hosts = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
            if x509.DNSName(host) in hosts.value and key.public_key() == certificate.public_key():
                expires = certificate.not_valid_after_utc
                yield IssuedCertificate(expires, certificate.public_bytes(_PEM), pem)
