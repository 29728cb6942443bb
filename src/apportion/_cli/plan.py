"""`apportion plan`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from apportion._cli import console, options

if TYPE_CHECKING:
    from apportion._api.plans import PlanResult


class PlanFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    MANIFESTS = "manifests"
    HTML = "html"


def plan(
    paths: options.Paths = None,
    output: Annotated[PlanFormat, options.OUTPUT] = PlanFormat.TABLE,
    clusters: options.Clusters = None,
    atomic: options.Atomic = False,
    isolated: options.Isolated = False,
    stages: options.Stages = None,
    strategy: options.Strategy = None,
    overlays: options.With = None,
    without: options.Without = None,
    everything: options.Everything = False,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if anything waits.")] = False,
) -> None:
    """Show what would start, where, and why the rest waits."""
    sources = console.require_input(paths, clusters)
    with console.working() as progress:
        from apportion._api.inputs import Edits, read_fleet
        from apportion._api.plans import make_plan, plan_options

        how = plan_options(atomic=atomic, isolated=isolated, stages=stages, strategy=strategy)
        with console.loading():
            fleet = read_fleet(sources, clusters or (), Edits(overlays or (), without or ()))
        planned = make_plan(fleet, how, progress)
        console.keep_until_exit(planned)
        progress.begin("Writing")
        result = _present(planned, output, everything=everything)
    console.warn(planned.outcome.warnings, everything=everything)
    console.show(result)
    if check and planned.summary.waits:
        raise console.CheckFailed


def _present(planned: "PlanResult", output: PlanFormat, *, everything: bool) -> object:
    from apportion._files import write_yaml
    from apportion._manifests import write_manifests
    from apportion._report.document import to_json
    from apportion._report.plan_table import PlanTable

    if output is PlanFormat.JSON:
        return to_json(planned.document())
    if output is PlanFormat.MANIFESTS:
        return write_yaml(write_manifests(planned.fleet, planned.outcome))
    if output is PlanFormat.HTML:
        from apportion._report.html.plan import plan_page

        return plan_page(planned.outcome, planned.summary, planned.engine, planned.fleet.events)
    page = console.new_page()
    PlanTable(page, planned.outcome, planned.summary, everything=everything).write()
    return page
