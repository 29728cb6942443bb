"""`apportion diff`."""

from enum import StrEnum
from typing import Annotated

import typer

from apportion._cli import console, options

DiffFormat = StrEnum("DiffFormat", "TABLE JSON MARKDOWN HTML")


def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help="Manifests, or a saved plan.")],
    new: Annotated[
        str | None,
        typer.Argument(metavar="[NEW]", help="Likewise. By default OLD, with the changes given."),
    ] = None,
    output: Annotated[DiffFormat, options.OUTPUT] = DiffFormat.TABLE,
    clusters: options.Clusters = None,
    atomic: options.Atomic = False,
    isolated: options.Isolated = False,
    stages: options.Stages = None,
    strategy: options.Strategy = None,
    overlays: options.With = None,
    without: options.Without = None,
    everything: options.Everything = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit 1 if anything differs, or may.")
    ] = False,
) -> None:
    """Show what a change would start, stop, preempt or move."""
    with console.working() as progress:
        from apportion._api import diffs
        from apportion._api.inputs import Edits
        from apportion._api.plans import plan_options
        from apportion._report import diff_text
        from apportion._report.document import to_json

        how = plan_options(atomic=atomic, isolated=isolated, stages=stages, strategy=strategy)
        edits = Edits(overlays or (), without or ())
        with console.loading():
            before, after = diffs.read_sides(old, new, clusters or (), edits)
        difference = diffs.diff(before, after, how, progress)
        if output is DiffFormat.JSON:
            result: str | bytes = to_json(difference)
        elif output is DiffFormat.MARKDOWN:
            result = diff_text.to_markdown(difference, everything=everything)
        elif output is DiffFormat.HTML:
            from apportion._report.html.diff import diff_page

            result = diff_page(difference)
        else:
            result = diff_text.to_table(console.new_page(), difference, everything=everything)
    console.warn(difference.warnings, everything=everything)
    console.show(result)
    if check and difference:
        raise console.CheckFailed
