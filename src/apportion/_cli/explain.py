"""`apportion explain`."""

from enum import StrEnum
from typing import Annotated

import typer

from apportion._cli import console, options

ExplainFormat = StrEnum("ExplainFormat", "TABLE JSON")


def explain(
    key: Annotated[
        str, typer.Argument(metavar="KEY", help="Such as lab/job/train, or just train if unique.")
    ],
    paths: options.Paths = None,
    output: Annotated[ExplainFormat, options.OUTPUT] = ExplainFormat.TABLE,
    namespace: options.Namespace = "",
    kubeconfig: options.LiveKubeconfig = None,
    context: options.LiveContext = "",
    clusters: options.Clusters = None,
    atomic: options.Atomic = False,
    isolated: options.Isolated = False,
    stages: options.Stages = None,
    strategy: options.Strategy = None,
    overlays: options.With = None,
    without: options.Without = None,
    everything: options.Everything = False,
    plans: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="Plan again at most N times to find what would help."
        ),
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 unless it runs.")] = False,
) -> None:
    """Show why one piece of work waits or runs, and what would help."""
    live = console.live_cluster(kubeconfig, context, namespace)
    sources = console.require_input(paths, clusters, live)
    with console.working() as progress:
        from apportion._api.explanations import make_explanation
        from apportion._api.inputs import Edits, read_inventory
        from apportion._api.plans import plan_options
        from apportion._manifests import assemble
        from apportion._report.document import to_json
        from apportion._report.explanation import ExplanationTable, explanation_document

        how = plan_options(atomic=atomic, isolated=isolated, stages=stages, strategy=strategy)
        edits = Edits(overlays or (), without or ())
        with console.loading():
            given = read_inventory(sources, clusters or ())
            namespace = namespace or given.only_namespace
            fleet = None if namespace else assemble(edits.apply(given))
        if fleet:
            console.keep_until_exit(fleet)
            progress.begin("Planning, and trying changes")
            explanation = make_explanation(key, fleet, how, plans)
    if not fleet:
        from apportion._api.explanations import explain_in_namespace
        from apportion._report.recorded_state import recorded_document, recorded_text

        found = explain_in_namespace(key, given, namespace, edits)
        if output is ExplainFormat.JSON:
            console.show(to_json(recorded_document(found)))
        else:
            console.show(recorded_text(console.new_page(), found, everything))
        if check and found.state != "running":
            raise console.CheckFailed
        return
    console.warn(sorted(fleet.warnings), everything=everything)
    if output is ExplainFormat.JSON:
        console.show(to_json(explanation_document(explanation)))
    else:
        console.show(ExplanationTable(console.new_page(), explanation, everything).text())
    if check and not explanation.runs:
        raise console.CheckFailed
