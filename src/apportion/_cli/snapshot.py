"""`apportion snapshot`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from apportion._cli import console
from apportion._cli.options import Context, Kubeconfig
from apportion._model.errors import InputError
from apportion._model.text import counted, printable

if TYPE_CHECKING:
    from apportion._kube.snapshot_file import Snapshot

_PATIENCE_SECONDS = 3  # A person is waiting, and can run it again.


def snapshot(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="A .json or .yaml file, with .gz if you like; - prints JSON."
        ),
    ] = "-",
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    skip_forbidden: Annotated[
        bool, typer.Option("--skip-forbidden", help="Leave out the kinds that you may not list.")
    ] = False,
) -> None:
    """Save the fields that `plan` reads from a cluster, and no others."""
    import asyncio

    from apportion._kube.snapshot import has_anything_to_plan
    from apportion._kube.snapshot_file import save

    taken = asyncio.run(_take(kubeconfig, context))
    if taken.forbidden:
        problem = f"you may not list {', '.join(taken.forbidden.values())}"
        if not has_anything_to_plan(taken):
            raise InputError(f"{problem}; that leaves nothing to plan, so get read access")
        if not skip_forbidden:
            raise InputError(f"{problem}; get read access, or give --skip-forbidden")
        console.warn([f"{problem}; a plan may be wrong without them"])
    save(taken, file)
    if file != "-":
        saved = counted(len(taken.objects), "object")
        print(f"Saved {saved} to {printable(file)}", file=sys.stderr)


async def _take(kubeconfig: Path | None, context: str) -> "Snapshot":
    from apportion._kube.client import connect
    from apportion._kube.errors import KubeError
    from apportion._kube.kubeconfig import find_connection
    from apportion._kube.snapshot import take_snapshot

    connection = find_connection(kubeconfig, context)
    try:
        async with connect(connection, patience=_PATIENCE_SECONDS) as client:
            return await take_snapshot(client)
    except KubeError as error:
        raise InputError(f"cannot read the cluster: {error}") from None
