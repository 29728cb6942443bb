"""What differs once evicted work has queued again: in words, and as a plan document's `settled`."""

from typing import Any

from apportion._files.schema import convert
from apportion._model.outcome import WorkloadOutcome

Json = dict[str, Any]
_SECTIONS = (
    "workloads",
    "bindings",
    "packing",
    "undecided",
    "clusterQueues",
    "localQueues",
    "cohorts",
)


def what_follows(victim: WorkloadOutcome, *, in_full: bool = False) -> str:
    """What becomes of a Workload that the plan evicts."""
    subject = "a new Pod" if victim.workload.after_eviction == "replaced" else "it"
    if victim.loop:
        return "it is in a preemption loop"
    if victim.reason:
        return f"{subject} waits: {victim.reason if in_full else victim.reason.heading()}"
    if victim.admission:
        flavors = {name for each in victim.admission.assignments for name in each.flavors.values()}
        return f"{subject} is admitted again, on {', '.join(sorted(flavors)) or 'no flavor'}"
    return "it is deleted for good" if victim.is_deleted else "it stays stopped"


def with_settled(document: Json, settled: Json) -> Json:
    """A plan document, with the entries of the settled one that differ. None is for no entry."""
    changes = {"summary": settled["summary"], "loops": settled.get("loops", [])}
    for name in _SECTIONS:
        old, new = document[name], settled[name]
        differing = (key for key in old | new if old.get(key) != new.get(key))
        changes[name] = {key: new.get(key) for key in sorted(differing)}
    return document | {"settled": changes}


def as_settled(document: Json) -> Json:
    """The inverse of `with_settled`: the document with its settled entries in place."""
    merged = dict(document)
    for name, changes in convert(merged.pop("settled", {}), Json, "settled").items():
        if name in _SECTIONS:
            old = convert(merged.get(name, {}), Json, name)
            entries = sorted((old | convert(changes, Json, f"settled.{name}")).items())
            merged[name] = {key: entry for key, entry in entries if entry is not None}
        else:
            merged[name] = changes
    return merged
