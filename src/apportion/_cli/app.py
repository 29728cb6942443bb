"""The `apportion` program: its commands, and how it ends."""

import os
import sys
from typing import Annotated

import typer

from apportion._cli import console
from apportion._cli.controller import controller
from apportion._cli.diff import diff
from apportion._cli.example import example
from apportion._cli.explain import explain
from apportion._cli.pack import pack
from apportion._cli.plan import plan
from apportion._cli.route import route
from apportion._cli.schema import schema
from apportion._cli.simulate import simulate
from apportion._cli.snapshot import snapshot
from apportion._model.errors import InputError
from apportion._model.text import printable

BAD_INPUT = 2

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(plan)
app.command()(explain)
app.command()(diff)
app.command()(simulate)
app.command()(pack)
app.command()(controller)
app.command()(snapshot)
app.command()(route)
app.command()(example)
app.command()(schema)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"apportion {version('apportion')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Decide which work starts, in which clusters, on which nodes, and explain why."""


def main() -> None:
    # Our matrices are small, and NumPy's idle threads would cost more CPU than they save.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app()
    except SystemExit as end:
        if isinstance(end.code, int):
            console.leave(end.code)
        raise
    except InputError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except MemoryError:
        print("error: the input needs more memory than this process may have", file=sys.stderr)
        sys.exit(BAD_INPUT)
