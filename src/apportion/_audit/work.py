"""Work that the plan shows to be stuck."""

from collections.abc import Iterator

from apportion._audit.findings import Finding
from apportion._audit.setup import FleetSetup
from apportion._model.outcome import Outcome
from apportion._model.refusals import RolloutStuck


def stuck_rollouts(fleet: FleetSetup, outcome: Outcome) -> Iterator[Finding]:
    for entry in outcome.packing.values():
        why = entry.reason
        if isinstance(why, RolloutStuck) and entry.work not in outcome.undecided:
            yield Finding(
                "rollout-cannot-finish",
                "error",
                fleet.subject_of(entry.work),
                str(why),
                "its old Pods stay, and the new version never replaces them all",
                "raise maxUnavailable, so that an old Pod goes first, or add capacity",
            )


def stranded_work(fleet: FleetSetup, outcome: Outcome, stranded: set[str]) -> Iterator[Finding]:
    """`stranded` has the keys of the Workloads that have quota, and no cluster or too few nodes."""
    for key in sorted(stranded):
        entry = outcome.workloads[key]
        if entry.work in outcome.undecided:
            continue
        stages = (
            each.get(k) for each in (outcome.bindings, outcome.packing) for k in (key, entry.work)
        )
        why = next(each.reason for each in stages if each and each.reason)
        verb = "would get" if entry.is_new else "has"
        yield Finding(
            "work-stranded",
            "warning",
            fleet.subject_of(entry.work),
            f"{verb} quota in ClusterQueue {entry.cluster_queue}, but is unschedulable: {why}",
            "it does not run, and keeps that quota from work that could",
            "make it smaller or add nodes; `apportion explain` tries the remedies",
            entry.work,
        )
