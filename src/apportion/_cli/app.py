"""The `apportion` program: its commands and its exit codes."""

import gc
import os
import sys
from typing import Annotated

import typer

from apportion._cli import console
from apportion._cli.audit import audit
from apportion._cli.controller import controller
from apportion._cli.defrag import defrag
from apportion._cli.diff import diff
from apportion._cli.drain import drain
from apportion._cli.example import example
from apportion._cli.explain import explain
from apportion._cli.pack import pack
from apportion._cli.plan import plan
from apportion._cli.route import route
from apportion._cli.schema import schema
from apportion._cli.simulate import simulate
from apportion._cli.size import size
from apportion._cli.snapshot import snapshot
from apportion._cli.streams import replace_stream
from apportion._cli.webhook import webhook
from apportion._model.errors import InputError
from apportion._model.text import printable

_CHECK_FAILED = 1
_ERROR = 2
_INTERRUPTED = 130  # as if by SIGINT
_CLOSED_PIPE = 141  # as if by SIGPIPE
_ALLOCATIONS_PER_COLLECTION = 200_000  # imports make tens of thousands of objects, and no garbage

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    *(plan, explain, audit, diff, drain, defrag, simulate, size, pack),
    *(controller, webhook, snapshot, route, example, schema),
):
    app.command()(command)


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
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    output, errors = replace_stream("stdout", 1), replace_stream("stderr", 2)
    code = _run()
    if output.failure and not isinstance(output.failure, BrokenPipeError):
        _report(f"standard output: {output.failure.strerror}")
    sys.stderr.flush()
    if failure := output.failure or errors.failure:
        code = _CLOSED_PIPE if isinstance(failure, BrokenPipeError) else _ERROR
    console.leave(code)


def _run() -> int:
    """Run the command, and return its exit code."""
    try:
        try:
            app()
        finally:
            sys.stdout.flush()
    except console.CheckFailed:
        return _CHECK_FAILED
    except SystemExit as end:
        # Typer has failures of its own that it ends with 1.
        if isinstance(end.code, int) and end.code != _CHECK_FAILED:
            return end.code
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # a pipe that was named as a file
        return _CLOSED_PIPE
    except InputError as error:
        _report(str(error))
    except MemoryError:
        _report("the input needs more memory than this process may have")
    except BaseException:
        import traceback

        traceback.print_exc()
        _report("this is a bug in apportion; please report it with the lines above")
    return _ERROR


def _report(problem: str) -> None:
    print(f"error: {printable(problem)}", file=sys.stderr)
