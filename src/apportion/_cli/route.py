"""`apportion route`: the proxy in front of LLM servers."""

import math
from pathlib import Path
from typing import Annotated

import typer

from apportion._cli.options import Repeated, option
from apportion._model.errors import InputError
from apportion._proxy.settings import Listener, ProxyLimits, ProxySettings

_DEFAULTS = ProxySettings(listen=Listener("127.0.0.1", 8080))
_LIMITS = _DEFAULTS.limits


def _finite(seconds: float) -> float:
    if not math.isfinite(seconds):
        raise typer.BadParameter("give a number of seconds.")
    return seconds


def _seconds(purpose: str, least: float = 0.01) -> object:
    return option("SECONDS", purpose, min=least, callback=_finite)


def _listener(text: str | None, flag: str) -> Listener | None:
    return Listener.parse(text, flag) if text else None


def route(
    endpoint: Annotated[Repeated, option("URL", "A model server. May be repeated.")] = None,
    endpoints_file: Annotated[
        Path | None, option("FILE", "A list of endpoints, watched for changes.")
    ] = None,
    dns: Annotated[
        Repeated, option("URL", "Use each address of this URL's host. May be repeated.")
    ] = None,
    config: Annotated[
        Path | None, option("FILE", "An llm-d EndpointPickerConfig to use as the policy.")
    ] = None,
    listen: Annotated[str, option("HOST:PORT", "Where clients connect.")] = str(_DEFAULTS.listen),
    admin_listen: Annotated[
        str | None, option("HOST:PORT", "Serve metrics here, and on loopback scores too.")
    ] = None,
    metrics_listen: Annotated[str | None, option("HOST:PORT", "Serve only metrics here.")] = None,
    allow_path: Annotated[
        Repeated, option("PATH", "Also relay /path or /prefix/*. May be repeated.")
    ] = None,
    endpoint_key: Annotated[
        str,
        option(
            "KEY",
            "The API key for reading endpoints' models and metrics.",
            envvar="APPORTION_ENDPOINT_KEY",
            show_default=False,
        ),
    ] = "",
    ca_file: Annotated[
        Path | None, option("FILE", "Trust these certificates instead of the system's.")
    ] = None,
    max_body_bytes: Annotated[
        int, option("N", "The largest request body.", min=1)
    ] = _LIMITS.max_body_bytes,
    max_held_bytes: Annotated[
        int, option("N", "The most bytes held for all clients together.", min=1)
    ] = _LIMITS.max_held_bytes,
    max_header_bytes: Annotated[
        int, option("N", "The largest request line with headers.", min=256)
    ] = _LIMITS.max_header_bytes,
    idle_timeout: Annotated[
        float, _seconds("How long a client may send nothing.")
    ] = _LIMITS.idle_timeout,
    reply_timeout: Annotated[
        float, _seconds("How long a stream, or an engine at work, may stand still.")
    ] = _LIMITS.reply_timeout,
    drain_timeout: Annotated[
        float, _seconds("How long requests may go on after SIGTERM.", least=0)
    ] = _LIMITS.drain_timeout,
    scrape_interval: Annotated[
        float, _seconds("How often to read endpoints' metrics.")
    ] = _DEFAULTS.scrape_interval,
) -> None:
    """Send each LLM request to the replica that will answer it soonest."""
    if not (endpoint or endpoints_file or dns):
        raise InputError("name the model servers with --endpoint, --endpoints-file or --dns")
    key = endpoint_key.strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError("a key is one line of ASCII", field="--endpoint-key")
    settings = ProxySettings(
        listen=Listener.parse(listen, "--listen"),
        admin_listen=_listener(admin_listen, "--admin-listen"),
        metrics_listen=_listener(metrics_listen, "--metrics-listen"),
        endpoints=tuple(endpoint or ()),
        endpoints_file=endpoints_file,
        dns=tuple(dns or ()),
        config=config,
        allowed_paths=tuple(allow_path or ()),
        endpoint_key=key,
        ca_file=ca_file,
        scrape_interval=scrape_interval,
        limits=ProxyLimits(
            max_body_bytes=max_body_bytes,
            max_held_bytes=max_held_bytes,
            max_header_bytes=max_header_bytes,
            idle_timeout=idle_timeout,
            reply_timeout=reply_timeout,
            drain_timeout=drain_timeout,
        ),
    )

    from apportion._proxy.process import run

    run(settings)
