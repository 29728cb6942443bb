"""`apportion route`: the proxy in front of LLM servers."""

import math
from pathlib import Path
from typing import Annotated

import typer

from apportion._model.errors import InputError
from apportion._proxy.settings import Listener, ProxyLimits, ProxySettings

_DEFAULTS = ProxySettings(listen=Listener("127.0.0.1", 8080))
_LIMITS = _DEFAULTS.limits


def _finite(seconds: float) -> float:
    if not math.isfinite(seconds):
        raise typer.BadParameter("give a number of seconds.")
    return seconds


def _seconds(purpose: str, least: float = 0.01) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        metavar="SECONDS", min=least, callback=_finite, help=purpose
    )
    return option


def _listener(text: str | None, option: str) -> Listener | None:
    return Listener.parse(text, option) if text else None


def route(
    endpoint: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="A model server. May be repeated.")
    ] = None,
    endpoints_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A list of endpoints, watched for changes.")
    ] = None,
    dns: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="Use each address of this URL's host. May be repeated."),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="An llm-d EndpointPickerConfig to use as the policy."),
    ] = None,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where clients connect.")] = str(
        _DEFAULTS.listen
    ),
    admin_listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve metrics here, and on loopback scores too."),
    ] = None,
    metrics_listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve only metrics here.")
    ] = None,
    allow_path: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Also relay /path or /prefix/*. May be repeated."),
    ] = None,
    endpoint_key: Annotated[
        str,
        typer.Option(
            metavar="KEY",
            envvar="APPORTION_ENDPOINT_KEY",
            show_default=False,
            help="The API key for reading endpoints' models and metrics.",
        ),
    ] = "",
    ca_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Trust these certificates instead of the system's."),
    ] = None,
    max_body_bytes: Annotated[
        int, typer.Option(metavar="N", min=1, help="The largest request body.")
    ] = _LIMITS.max_body_bytes,
    max_held_bytes: Annotated[
        int, typer.Option(metavar="N", min=1, help="The most bytes held for all clients together.")
    ] = _LIMITS.max_held_bytes,
    max_header_bytes: Annotated[
        int, typer.Option(metavar="N", min=256, help="The largest request line with headers.")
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
