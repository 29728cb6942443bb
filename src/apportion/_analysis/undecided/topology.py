"""The work that competes with undecided work for room in a topology, from whatever queue."""

from collections import defaultdict

from apportion._analysis.undecided.entries import PlanEntries, cause_of, is_open
from apportion._analysis.undecided.findings import ADMIT, PACK, Findings
from apportion._model.outcome import WorkloadOutcome

_FOR_ROOM = ("no-room-or-quota", "no-topology-fit")


def spread_through_topologies(entries: PlanEntries, found: Findings) -> None:
    sharing: dict[str, list[WorkloadOutcome]] = defaultdict(list)
    for queue, topologies in entries.topologies.items():
        for name in topologies:
            sharing[name] += filter(is_open, entries.by_queue.get(queue, ()))
    for _, workloads in sorted(sharing.items()):
        rivals = [each for each in workloads if found.is_undecided_by(each.work, ADMIT)]
        holder = next((each for each in rivals if each.admission), None)
        taker = next((each for each in rivals if not each.admission), None)
        for each in workloads:
            if each.admission:
                rival = taker if any(a.domains for a in each.admission.assignments) else None
            else:
                rival = holder if cause_of(each.reason) in _FOR_ROOM else None
            if rival:
                found.add_competitor(each.work, found.through(rival.work, PACK), ADMIT)
