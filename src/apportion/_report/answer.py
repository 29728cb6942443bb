"""The one sentence with which `explain` answers for a piece of work."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from apportion._admit import reasons
from apportion._admit.explain.facts import QuotaFacts
from apportion._analysis.explanation import AdmissionExplanation, WorkExplanation
from apportion._analysis.trial import BlockedAt
from apportion._model.multikueue import AwaitingWorker
from apportion._model.reasons import Reason
from apportion._model.refusals import Refusal
from apportion._model.text import counted
from apportion._report.settled import what_follows
from apportion._report.terminal import listed

_NAMES = 2
_NEVER = ", and as it is can never be admitted"
_WAITS_FOR: dict[type, str] = {
    reasons.ShortOfQuota: " for quota",
    reasons.AwaitingChecks: " for admission checks",
    AwaitingWorker: "",
    reasons.AwaitingTopology: " for a topology assignment",
    reasons.ImpossibleTopology: _NEVER,
    reasons.InvalidResources: "",  # its own words say that it cannot be admitted
    reasons.ExceedsQuota: _NEVER,
    reasons.NoMatchingFlavor: _NEVER,
    reasons.ResourceNotCovered: _NEVER,
}
_SETTINGS = ("withinClusterQueue", "reclaimWithinCohort", "borrowWithinCohort")
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def answer(explanation: WorkExplanation) -> str:
    target = explanation.target
    text = f"{target.key} {_predicate(explanation)}"
    if target.pod and target.pod != target.key:
        node = f" is on node {explanation.pod_node} and" if explanation.pod_node else ""
        text = f"Pod {target.pod}{node} belongs to {target.key}, which {_predicate(explanation)}"
    elif explanation.is_submitted and not explanation.undecided:
        text = f"If submitted now, {text}"
    if (by := explanation.preempted_by) and not explanation.undecided:
        text += f"; {_few(by, len(by))} would preempt Pods of it that run now"
    if (start := explanation.estimated_start) is not None and not explanation.undecided:
        text += f"; it should start by {moment(start)}" if start < _LATEST else ""
    if not explanation.undecided and any(e.key == target.work for e in explanation.disagreements):
        text += "; but the cluster says otherwise"
    return f"{text}."


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(min(seconds, _LATEST), UTC):%Y-%m-%d %H:%M} UTC"


def _predicate(explanation: WorkExplanation) -> str:
    if explanation.undecided:
        return f"is undecided: {explanation.undecided}"
    outcomes = [each.outcome for each in explanation.admissions]
    if loop := next((each.loop for each in outcomes if each.loop), None):
        return f"is in a preemption loop: {loop}"
    if victim := next((each for each in outcomes if each.eviction), None):
        which = f"have {victim.workload.key}" if explanation.workload_count > 1 else "be"
        return f"would {which} {victim.eviction}; then {what_follows(victim, in_full=True)}"
    waits = "would wait" if explanation.is_submitted else "waits"
    match explanation.blocked_at:
        case BlockedAt.ADMIT | BlockedAt.ADMIT_IN_MEMBER:
            return waits + _for_admission(explanation)
        case BlockedAt.PLACE:
            return f"{waits} for a cluster{_because(explanation.reason)}{_on_nodes(explanation)}"
        case BlockedAt.PACK:
            return _without_nodes(explanation, waits)
    return _unpropagated(explanation) if explanation.is_unpropagated else _runs(explanation)


def _because(reason: Reason | None) -> str:
    return f": {reason}" if reason else ""


def _for_admission(explanation: WorkExplanation) -> str:
    reason, first = explanation.reason, next(iter(explanation.admissions), None)
    what = _WAITS_FOR.get(type(reason), " to be admitted")
    if first and first.outcome.cluster and explanation.binding:
        what += f" in cluster {first.outcome.cluster}"
    if explanation.workload_count > 1 and not isinstance(reason, AwaitingWorker):
        what += (
            f" with {explanation.pending_count:,} of its {explanation.workload_count:,} Workloads"
        )
    more = _in_the_way(first, reason) if first and reason else ""
    return f"{what}{_because(reason)}{more or _on_nodes(explanation)}"


def _in_the_way(admission: AdmissionExplanation, reason: Reason) -> str:
    facts = admission.facts
    if isinstance(reason, reasons.NoTopologyFit):
        left_out = [each for each in facts.left_out_nodes if each.flavor == reason.flavor]
        if left_out:
            nodes = listed(left_out[0].nodes, _NAMES)
            others = ", and more" if len(left_out) > 1 else ""
            return f"; its topology leaves out {nodes} ({left_out[0].cause}){others}"
        names = [each.workload for group in facts.not_preempted for each in group.workloads]
        count = sum(group.count for group in facts.not_preempted)
        return f"; the nodes are used by {_few(names, count)}" if names else ""
    if not isinstance(reason, reasons.ShortOfQuota):
        return ""
    for flavor in (each for pod_set in facts.pod_sets for each in pod_set.flavors):
        for each in flavor.resources:
            if (flavor.flavor, each.resource) == (reason.flavor, reason.resource) and each.holders:
                names = [holder.workload for holder in each.holders]
                return f"; the quota is used by {_few(names, each.holder_count)}{_spared(facts)}"
    return ""


def _spared(facts: QuotaFacts) -> str:
    """Named only where a setting spares work of lower priority, which is what surprises people."""
    for group in facts.not_preempted:
        if group.rule in _SETTINGS and group.workloads[0].priority < facts.priority:
            return f", and its queue's {group.rule} does not let it preempt"
    return ""


def _on_nodes(explanation: WorkExplanation) -> str:
    names = [each.work for found in explanation.node_holders.values() for each in found.holders]
    names = list(dict.fromkeys(names))
    return f"; the nodes are used by {_few(names, len(names))}" if names else ""


def _few(names: Sequence[str], count: int) -> str:
    rest = count - len(names[:_NAMES])
    return ", ".join(names[:_NAMES]) + f" and {rest:,} more" if rest else " and ".join(names)


def _without_nodes(explanation: WorkExplanation, waits: str) -> str:
    reason, packing = explanation.reason, explanation.packing.values()
    if isinstance(reason, Refusal):
        has_some = any(each.running or each.adds_pods for each in packing)
        return f"cannot start{' all its pods' if has_some else ''}: {reason}"
    running = sum(each.running for each in packing)
    has = f"has {counted(running, 'pod')} running but " if running else ""
    if explanation.admissions and not running:
        is_new = any(each.outcome.is_new for each in explanation.admissions)
        has, waits = ("would get quota, but then ", "wait") if is_new else ("has quota but ", waits)
    rest = " for the rest" if running else ""
    return f"{has}{waits} for nodes{rest}{_because(reason)}{_on_nodes(explanation)}"


def _unpropagated(explanation: WorkExplanation) -> str:
    text = "goes to no cluster, since no policy applies to it"
    if not explanation.policies:
        return text
    closest = explanation.policies[0]
    return f"{text}; {closest.kind} {closest.name} comes closest, but {closest.why}"


def _runs(explanation: WorkExplanation) -> str:
    outcomes, binding = [each.outcome for each in explanation.admissions], explanation.binding
    packing = explanation.packing.values()
    if not (outcomes or binding or packing):
        return "needs no decision: it has no queue or policy, and no nodes are chosen for it"
    running = sum(each.running for each in packing)
    is_new = explanation.is_new
    adds_pods = any(each.adds_pods for each in packing)
    if evicted := next((each.restarted_after for each in outcomes if each.restarted_after), None):
        verb = f"is evicted, and runs again: it is {evicted}, and then starts"
    elif moved := next((each for each in outcomes if each.replaced_nodes), None):
        lost, new = _named("node", moved.replaced_nodes), moved.replacement_nodes
        verb = f"has lost {lost}, whose pods would move to {_few(new, len(new))}; it runs on"
    elif running:
        verb = f"is running, with {counted(running, 'pod')}"
        verb += ", and would start more" if adds_pods else "," if outcomes or binding else ""
    elif is_new or (adds_pods and not (outcomes or binding)):
        verb = (
            "would be placed" if binding and binding.binding.previous and is_new else "would start"
        )
    else:
        verb = "is admitted" if outcomes else "is placed" if binding else "needs no pods"
    text = " ".join([verb, ", ".join(_whereabouts(explanation))]).rstrip()
    if explanation.preempts:
        text += f", by preempting {_few(explanation.preempts, len(explanation.preempts))}"
    if is_new and not (packing or binding):
        text += "; only its quota was checked, not its nodes"
    return text


def _whereabouts(explanation: WorkExplanation) -> Iterator[str]:
    admitted = [each.outcome.admission for each in explanation.admissions if each.outcome.admission]
    if admitted:
        flavors = sorted({f for a in admitted for e in a.assignments for f in e.flavors.values()})
        on = f" (flavor {', '.join(flavors)})" if flavors else ""
        yield f"on quota of ClusterQueue {admitted[0].cluster_queue}{on}"
    nominations = (each.outcome.nomination for each in explanation.admissions)
    yield from dict.fromkeys(str(each) for each in nominations if each and each.worker)
    if explanation.binding and (result := explanation.binding.division) and result.clusters:
        policy = next((each.name for each in explanation.policies if each.applies), "")
        under = f" under the policy {policy}" if policy else ""
        yield f"in {_named('cluster', list(result.clusters))}{under}"
    if nodes := sorted({node for each in explanation.packing.values() for node in each.nodes}):
        is_decided = not explanation.is_new and (admitted or explanation.binding)
        has_none = not any(each.running for each in explanation.packing.values())
        lead = "and its pods would start " if is_decided and has_none else ""
        yield f"{lead}on {_named('node', nodes)}"


def _named(noun: str, names: Sequence[str]) -> str:
    return f"{noun}{'s' if len(names) > 1 else ''} {_few(names, len(names))}"
