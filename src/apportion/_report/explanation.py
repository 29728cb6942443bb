"""An explanation as a document: what `apportion explain -o json` prints."""

from msgspec import to_builtins

from apportion._analysis import BlockedAt, Explanation
from apportion._report.document import VERSION, EntryBuilder, Json

STAGE_NAMES = {
    BlockedAt.ADMIT: "admit",
    BlockedAt.PLACE: "place",
    BlockedAt.ADMIT_IN_MEMBER: "admit",
    BlockedAt.PACK: "pack",
}


def state_of(explanation: Explanation) -> str:
    if explanation.blocked_at is BlockedAt.NOTHING:
        return "runs"
    return "evicted" if any(each.outcome.eviction for each in explanation.admissions) else "waits"


def explanation_document(explanation: Explanation) -> Json:
    """The work's entries as in the plan document, with each stage's facts added."""
    entries, binding = EntryBuilder(), explanation.binding
    return {
        "version": VERSION,
        "key": explanation.target.key,
        "state": state_of(explanation),
        "waitsAt": STAGE_NAMES.get(explanation.blocked_at),
        "workloads": {
            each.outcome.workload.key: entries.workload(each.outcome)
            | {"quota": to_builtins(each.facts)}
            for each in explanation.admissions
        },
        "binding": binding and entries.binding(binding),
        "clusters": to_builtins(explanation.clusters),
        "packing": {key: entries.packing(each) for key, each in explanation.packing.items()},
        "nodes": [
            {"cluster": cluster, **to_builtins(facts)}
            for cluster, facts in explanation.nodes.items()
        ],
        "remedies": [
            {"changes": [change.to_dict() for change in each.changes], "smallest": each.smallest}
            for each in explanation.remedies
        ],
        "search": {"plans": explanation.plans, "cutShort": explanation.cut_short},
    }
