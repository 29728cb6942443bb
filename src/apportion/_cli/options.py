"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from apportion._model.work import STRATEGIES

OUTPUT = typer.Option("--output", "-o", help="What to print.")
Paths = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="PATH...", help="YAML or JSON files (gzip too), folders, or - for standard input."
    ),
]
Clusters = Annotated[
    list[str] | None,
    typer.Option("--cluster", metavar="NAME=PATH", help="A member cluster's objects. Repeatable."),
]
Atomic = Annotated[
    bool, typer.Option("--atomic", help="Admit and preempt only for work that then has nodes.")
]
Isolated = Annotated[
    bool, typer.Option("--isolated", help="Decide each pending item as if it were the only one.")
]
Stages = Annotated[
    str | None, typer.Option("--stages", metavar="LIST", help="Some of admit,place,pack.")
]
Strategy = Annotated[
    str | None,
    typer.Option(
        "--strategy",
        metavar="NAME",
        help=f"How to pack work that names no strategy: {', '.join(STRATEGIES)}.",
        autocompletion=lambda: list(STRATEGIES),
    ),
]
With = Annotated[
    list[str] | None,
    typer.Option(
        "--with",
        metavar="[NAME=]PATH",
        help="Changed objects to lay over the input, or over member NAME. Repeatable.",
    ),
]
Without = Annotated[
    list[str] | None,
    typer.Option("--without", metavar="KIND/NAME", help="A node or cluster to lose. Repeatable."),
]
Everything = Annotated[bool, typer.Option("--all", help="List every row of a table.")]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Default: KUBECONFIG, ~/.kube/config, or in-cluster."),
]
Context = Annotated[
    str, typer.Option(metavar="NAME", help="Default: the current context.", show_default=False)
]
