"""From the causes to all the work that they could affect."""

from collections.abc import Iterator, Sequence

from apportion._analysis.undecided.clusters import spread_through_clusters
from apportion._analysis.undecided.entries import PlanEntries
from apportion._analysis.undecided.findings import ADMIT, Findings
from apportion._analysis.undecided.missing import MissingWorkloads
from apportion._analysis.undecided.nodes import spread_through_nodes
from apportion._analysis.undecided.quota import Absent, spread_through_quota
from apportion._analysis.undecided.scopes import Scopes
from apportion._analysis.undecided.topology import spread_through_topologies
from apportion._engine import Engine
from apportion._manifests import Fleet
from apportion._manifests.kueue import names
from apportion._model.errors import InputWarning
from apportion._model.outcome import Outcome, scoped
from apportion._model.undecided import Undecided


def search(
    fleet: Fleet,
    engine: Engine,
    outcome: Outcome,
    causes: Sequence[InputWarning],
    missing: Sequence[MissingWorkloads],
    *,
    over_time: bool,
) -> dict[str, Undecided]:
    entries, found = PlanEntries(fleet, engine, outcome), Findings(over_time=over_time)
    scopes = Scopes(fleet, entries)
    by_work: dict[str, list[InputWarning]] = {}
    for cause in causes:
        for key in scopes.reached_by(cause):
            by_work.setdefault(key, []).append(cause)
    for key in sorted(by_work):
        found.add(key, by_work[key], is_atomic=engine.options.atomic)
    absent = [Absent(queue, held, Undecided((cause,))) for queue, held, cause in missing]
    if engine.options.isolated:
        spread_through_quota(entries, found, absent)
    elif found.undecided or absent:
        absent += _without_workloads(fleet, entries, found)
        known = -1
        while known < (known := len(found.undecided)):
            spread_through_quota(entries, found, absent)
            spread_through_topologies(entries, found)
            spread_through_clusters(entries, found)
        spread_through_nodes(entries, found)
    return dict(sorted(found.undecided.items()))


def _without_workloads(fleet: Fleet, entries: PlanEntries, found: Findings) -> Iterator[Absent]:
    """Work of unknown size that names a queue, but for which no Workload could be formed."""
    unformed = found.unsized - {each.work for each in entries.outcome.workloads.values()}
    for obj in fleet.fleet_objects if unformed else ():
        if (name := obj.meta.labels.get(names.QUEUE)) and obj.key in unformed:
            local = entries.outcome.local_queues.get(scoped(obj.cluster, f"{obj.namespace}/{name}"))
            if local:
                yield Absent(scoped(obj.cluster, local.parent), None, found.through(obj.key, ADMIT))
