"""Finding the cluster as kubectl does: from kubeconfig files, or from inside a Pod."""

import base64
import os
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import quote, urlsplit

from msgspec import Struct, field

from apportion._files import read_documents, read_text
from apportion._files.schema import FieldError, convert
from apportion._kube.connection import Connection
from apportion._kube.credentials import CredentialSource, ExecPlugin, Stored
from apportion._kube.proxies import SCHEMES, proxy_from_environment
from apportion._model.errors import InputError

T = TypeVar("T")

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


class _Context(Struct):
    cluster: str
    user: str = ""


class _Extension(Struct):
    name: str
    extension: Any = None


class _Cluster(Struct, rename="kebab"):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[_Extension] = []


class _Variable(Struct):
    name: str
    value: str


class _Exec(Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class _User(Struct, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: _Exec | None = None
    auth_provider: Any = None
    username: str = ""
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _File(Struct, rename="kebab"):
    current_context: str | None = None
    contexts: list[dict[str, Any]] | None = None
    clusters: list[dict[str, Any]] | None = None
    users: list[dict[str, Any]] | None = None


class _Entry(NamedTuple):
    """A named context, cluster or user. Its paths are relative to the file that holds it."""

    file: Path
    subject: str
    value: Any

    def decoded(self, shape: type[T]) -> T:
        try:
            return convert(self.value or {}, shape, "")
        except FieldError as error:
            # The value may be a secret.
            raise self.error(error.problem.partition(", got ")[0], error.field) from None

    def path(self, relative: str) -> Path:
        return self.file.absolute().parent / relative

    def pem(self, name: str) -> bytes | Path:
        """A field that names a file, or its `-data` twin. Call it once the entry is decoded."""
        fields = self.value or {}
        data, path = fields.get(f"{name}-data") or "", fields.get(name)
        try:
            return self.path(path) if path and not data else base64.b64decode(data)
        except ValueError:
            raise self.error("expected base64", f"{name}-data") from None

    def error(self, problem: str, field: str = "") -> InputError:
        return InputError(problem, file=str(self.file), subject=self.subject, field=field)


class _Merged:
    """Several files as one: the first to give a name, or a current context, wins."""

    def __init__(self, paths: list[Path]) -> None:
        self.name = os.pathsep.join(map(str, paths))
        self._files = [
            (path, _Entry(path, "", document.value).decoded(_File))
            for path in paths
            for document in read_documents(path)
        ]
        contexts = (file.current_context for _, file in self._files)
        self.current_context = next(filter(None, contexts), "")

    def entry(self, section: str, name: str) -> _Entry:
        known = set()
        for path, file in self._files:
            for item in getattr(file, f"{section}s") or ():
                if item.get("name") == name:
                    return _Entry(path, f"{section} {name}", item.get(section))
                known.add(str(item.get("name")))
        problem = f"no {section} is named {name!r}" if name else f"no {section} is chosen"
        raise InputError(f"{problem}; found {', '.join(sorted(known)) or 'none'}", file=self.name)


def find_connection(kubeconfig: Path | None = None, context: str = "") -> Connection:
    """From the given file, else KUBECONFIG, else ~/.kube/config, else the Pod's own account."""
    if kubeconfig:
        return _from_files([kubeconfig], context)
    listed = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
    if paths := [Path(path) for path in listed.split(os.pathsep) if path and Path(path).exists()]:
        return _from_files(paths, context)
    if os.environ.get("KUBERNETES_SERVICE_HOST") and not context:
        return _in_cluster()
    raise InputError(f"no kubeconfig at {listed}; give --kubeconfig, or set KUBECONFIG")


def _in_cluster() -> Connection:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    token, authority = SERVICE_ACCOUNT / "token", read_text(SERVICE_ACCOUNT / "ca.crt").encode()
    return Connection(server, Stored(token), authority, proxy=proxy_from_environment(server))


def _from_files(paths: list[Path], context_name: str) -> Connection:
    merged = _Merged(paths)
    context = merged.entry("context", context_name or merged.current_context).decoded(_Context)
    cluster_entry = merged.entry("cluster", context.cluster)
    cluster = cluster_entry.decoded(_Cluster)
    server = _server(cluster_entry, cluster)
    authority = _authority(cluster_entry, cluster)
    proxy = cluster.proxy_url or proxy_from_environment(server)
    if proxy and not (proxy.startswith(SCHEMES) and _has_address(proxy)):
        # The URL may hold a password.
        problem = "expected a proxy such as http://host:3128 or socks5://host:1080"
        raise cluster_entry.error(problem, "proxy-url" if cluster.proxy_url else "$HTTPS_PROXY")
    credentials: CredentialSource = Stored()
    user = _User()
    # Like kubectl, send no secret in the clear.
    if context.user and server.startswith("https://"):
        user_entry = merged.entry("user", context.user)
        user = user_entry.decoded(_User)
        credentials = _credentials(user_entry, user, _cluster_info(cluster, authority))
    return Connection(
        server,
        credentials,
        authority=authority,
        verify=not cluster.insecure_skip_tls_verify,
        server_name=cluster.tls_server_name,
        proxy=proxy,
        impersonation=_impersonation(user),
    )


def _server(entry: _Entry, cluster: _Cluster) -> str:
    server = cluster.server if "://" in cluster.server else f"https://{cluster.server}"
    if _has_address(server):
        url = urlsplit(server)
        if url.scheme in ("http", "https") and not url.username:
            return server.rstrip("/")
    raise entry.error("expected an address such as https://host:6443", "server")


def _has_address(url: str) -> bool:
    try:
        return bool(urlsplit(url).hostname) and urlsplit(url).port != 0
    except ValueError:
        return False


def _authority(entry: _Entry, cluster: _Cluster) -> bytes:
    pem = entry.pem("certificate-authority")
    if pem and cluster.insecure_skip_tls_verify:
        raise entry.error("cannot be set with a certificate authority", "insecure-skip-tls-verify")
    return read_text(pem).encode() if isinstance(pem, Path) else pem


def _credentials(entry: _Entry, user: _User, cluster_info: dict[str, Any]) -> CredentialSource:
    token = entry.path(user.token_file) if user.token_file else user.token.encode()
    certificate, key = entry.pem("client-certificate"), entry.pem("client-key")
    if certificate and not key:
        raise entry.error("a client certificate needs its key", "client-key")
    if token or certificate:
        return Stored(token, certificate, key)
    if plugin := user.exec:
        return ExecPlugin(
            command=str(entry.path(plugin.command)) if "/" in plugin.command else plugin.command,
            args=plugin.args or [],
            env={variable.name: variable.value for variable in plugin.env or ()},
            api_version=plugin.api_version,
            may_prompt=plugin.interactive_mode != "Never",
            install_hint=plugin.install_hint,
            cluster=cluster_info if plugin.provide_cluster_info else None,
        )
    if user.auth_provider or user.username:
        problem = "is not supported; use a token, a client certificate or an exec plugin"
        raise entry.error(problem, "auth-provider" if user.auth_provider else "username")
    return Stored()


def _cluster_info(cluster: _Cluster, authority: bytes) -> dict[str, Any]:
    extensions = {extension.name: extension.extension for extension in cluster.extensions}
    info = {
        "server": cluster.server,
        "certificate-authority-data": base64.b64encode(authority).decode(),
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "proxy-url": cluster.proxy_url,
        "config": extensions.get(_EXEC_EXTENSION),
    }
    return {name: value for name, value in info.items() if value}


def _impersonation(user: _User) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for name, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(name, safe='')}", value) for value in values]
    return tuple((name, value) for name, value in headers if value)
