"""A plan document as flat rows."""

from collections.abc import Mapping

from apportion._report.document import Json
from apportion._report.terminal import with_count

_SECTIONS = ("workloads", "bindings", "packing", "undecided")


def plan_rows(document: Json) -> list[Json]:
    """One row for each key. A stage that the work does not reach leaves its columns None."""
    disrupted = document.get("disrupted", {})
    keys = sorted({key for name in _SECTIONS for key in document[name]} | disrupted.keys())
    rows = []
    for key in keys:
        workload, binding, packing, undecided = (document[name].get(key, {}) for name in _SECTIONS)
        undecided = undecided or document["undecided"].get(workload.get("work"), {})
        row, own = _row(key, workload, binding, packing, undecided), disrupted.get(key, {})
        if own.get("outcome") in ("lost", "blocked") and not undecided:
            row |= {"state": own["outcome"], "reason": own["reason"], "message": own["message"]}
        rows.append(row)
    return rows


def _row(key: str, workload: Json, binding: Json, packing: Json, undecided: Json) -> Json:
    pod_sets = workload.get("podSets", {}).values()
    flavors = {flavor for each in pod_sets for flavor in each.get("flavors", {}).values()}
    waiting = next(
        (each for each in (undecided, workload, binding, packing) if "reason" in each), {}
    )
    return {
        "key": key,
        "state": "undecided" if undecided else workload.get("state"),
        "clusterQueue": workload.get("clusterQueue"),
        "flavors": ", ".join(sorted(flavors)) or None,
        "clusters": _counts(binding.get("clusters", {})),
        "nodes": _counts(packing.get("nodes", {})),
        "packed": sum(packing["nodes"].values()) if packing else None,
        "unplaced": packing.get("unplaced"),
        "reason": waiting.get("reason"),
        "message": waiting.get("message"),
        "undecided": bool(undecided),
    }


def _counts(counts: Mapping[str, int]) -> str | None:
    return ", ".join(with_count(name, count) for name, count in counts.items()) or None
