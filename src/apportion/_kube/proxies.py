"""Which proxy leads to an API server, by the rules that kubectl follows."""

import os
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

SOCKS_SCHEMES = ("socks5://", "socks5h://")
SCHEMES = ("http://", "https://", *SOCKS_SCHEMES)
_LOOPBACK = ("127.0.0.0/8", "::1")


def proxy_from_environment(server: str) -> str:
    """Empty for none."""
    url = urlsplit(server)
    proxy, host = _variable(f"{url.scheme}_proxy"), url.hostname or ""
    port = str(url.port or (443 if url.scheme == "https" else 80))
    entries = (each.strip() for each in _variable("no_proxy").lower().split(","))
    if host == "localhost" or any(_covers(each, host, port) for each in (*_LOOPBACK, *entries)):
        return ""
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _covers(entry: str, host: str, port: str) -> bool:
    """Whether an entry of NO_PROXY names this server. A leading `.` or `*.` is for subdomains."""
    name, _, only_port = entry.rpartition(":")
    if not name or (":" in name and not name.endswith("]")):  # no port, or the end of IPv6
        name, only_port = entry, ""
    if only_port not in ("", port):
        return False
    try:
        return ip_address(host) in ip_network(name.strip("[]"), strict=False)
    except ValueError:
        suffix = name[1:] if name.startswith("*.") else f".{name.removeprefix('.')}"
        return bool(name) and (name in ("*", host) or host.endswith(suffix))
