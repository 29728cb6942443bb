"""`apportion pack`."""

from enum import StrEnum
from typing import Annotated

import typer

from apportion._cli import console, options
from apportion._model.errors import InputError
from apportion._model.work import STRATEGIES

_MOST = 2**63 - 1


class PackFormat(StrEnum):
    TABLE = "table"
    JSON = "json"


Request = Annotated[
    str,
    typer.Option(
        "--request",
        metavar="LIST",
        help="What one pod asks for, such as cpu=2,memory=4Gi,gpu-fraction=0.5.",
    ),
]
Like = Annotated[
    str,
    typer.Option(
        "--like", metavar="KEY", help="Work whose pod to copy, and whose running pods to count."
    ),
]
Strategy = Annotated[
    str | None,
    typer.Option(
        "--strategy",
        metavar="NAME",
        help=f"One of {', '.join(STRATEGIES)}. By default least-fragment for GPUs, else auto.",
        autocompletion=lambda: list(STRATEGIES),
    ),
]
Count = Annotated[
    int,
    typer.Option(
        "--count",
        metavar="N",
        help="Pods to add in all; under each, on each node; under fill, the level to reach.",
    ),
]
Limit = Annotated[
    int,
    typer.Option(
        "--limit",
        metavar="N",
        help="The most pods on a node; under fill and each, the exact number of nodes. "
        "0 means no cap, or every node with room for one.",
    ),
]
NodeSelector = Annotated[
    str, typer.Option("--node-selector", metavar="LIST", help="Labels that a node must have.")
]
Tolerate = Annotated[
    list[str] | None,
    typer.Option("--tolerate", metavar="KEY[=VALUE][:EFFECT]", help="A taint. Repeatable."),
]


def pack(
    paths: options.Paths = None,
    request: Request = "",
    like: Like = "",
    strategy: Strategy = None,
    count: Count = 1,
    limit: Limit = 0,
    node_selector: NodeSelector = "",
    tolerate: Tolerate = None,
    pin_cores: Annotated[bool, typer.Option("--pin-cores", help="Give each pod cores.")] = False,
    output: Annotated[PackFormat, options.OUTPUT] = PackFormat.TABLE,
    clusters: options.Clusters = None,
    everything: options.Everything = False,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if they do not fit.")] = False,
) -> None:
    """Show where more pods would go, with each node before and after."""
    sources = console.require_input(paths, clusters)
    if not request and not like:
        raise InputError("say what to pack, with --request cpu=2,memory=4Gi or --like KEY")
    for option, number, least in (("--count", count, 1), ("--limit", limit, 0)):
        if not least <= number <= _MOST:
            raise InputError(f"expected a number from {least} to {_MOST:,}", field=option)
    with console.working():
        from apportion._api.inputs import Edits, read_fleet
        from apportion._api.packs import PodOptions, deploy
        from apportion._engine import parse_strategy
        from apportion._report.document import to_json
        from apportion._report.pack_table import pack_document, write_pack_table

        chosen = parse_strategy(strategy)
        pod = PodOptions(request, like, node_selector, tolerate or (), pin_cores)
        with console.loading():
            fleet = read_fleet(sources, clusters or (), Edits())
        result = deploy(fleet, pod, chosen, count, limit)
    console.warn(fleet.warnings, everything=everything)
    if output is PackFormat.JSON:
        console.show(to_json(pack_document(result)))
    else:
        page = console.new_page()
        write_pack_table(page, result, everything=everything)
        console.show(page)
    if check and result.packing.unplaced:
        raise console.CheckFailed
