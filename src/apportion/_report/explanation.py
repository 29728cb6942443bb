"""An explanation as a document: what `apportion explain -o json` prints."""

from msgspec import to_builtins

from apportion._analysis import Explanation
from apportion._analysis.trial import Reach
from apportion._report.document import VERSION, Entries, Json

STAGE_NAMES = {
    Reach.ADMIT: "admit",
    Reach.PLACE: "place",
    Reach.ADMIT_IN_MEMBER: "admit",
    Reach.PACK: "pack",
}


def state_of(explanation: Explanation) -> str:
    if explanation.reach is Reach.RUNS:
        return "runs"
    return "evicted" if any(each.outcome.eviction for each in explanation.admitting) else "waits"


def explanation_document(explanation: Explanation) -> Json:
    """Entries are those of the plan document, with each stage's workings added."""
    entries, binding = Entries(), explanation.binding
    return {
        "version": VERSION,
        "key": explanation.target.key,
        "state": state_of(explanation),
        "waitsAt": STAGE_NAMES.get(explanation.reach),
        "workloads": {
            each.outcome.workload.key: entries.workload(each.outcome)
            | {"quota": to_builtins(each.facts)}
            for each in explanation.admitting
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
