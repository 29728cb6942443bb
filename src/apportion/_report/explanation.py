"""The result of `apportion explain`, as JSON or for a terminal."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from msgspec import to_builtins

from apportion._admit import FlavorFacts, QuotaFacts, WorkloadFacts
from apportion._analysis.explanation import AdmissionExplanation, Explanation
from apportion._analysis.trial import BlockedAt
from apportion._model.refusals import Refusal
from apportion._model.text import counted
from apportion._pack import NodeFacts, PodSetNodeFacts
from apportion._place import ClusterFact, ClusterFacts
from apportion._report.document import VERSION, EntryBuilder, Json
from apportion._report.plan_table import reservation_labels
from apportion._report.settled import what_follows
from apportion._report.terminal import Page, listed
from apportion._report.undecided import UndecidedEntry, undecided_entries, write_undecided
from apportion._report.verdicts import write_disagreements

_ROWS, _NAMES = 8, 4
_STAGES = {
    BlockedAt.ADMIT: "admit",
    BlockedAt.PLACE: "place",
    BlockedAt.ADMIT_IN_MEMBER: "admit",
    BlockedAt.PACK: "pack",
}
_VERDICTS = {
    BlockedAt.ADMIT: "waits to be admitted",
    BlockedAt.PLACE: "waits for a cluster",
    BlockedAt.ADMIT_IN_MEMBER: "waits to be admitted in its cluster",
    BlockedAt.PACK: "waits for nodes",
    BlockedAt.NOTHING: "runs",
}
_DIVISIONS = {
    "duplicated": "a full copy in each cluster",
    "static": "divided by fixed weights",
    "dynamic": "divided by available replicas",
    "aggregated": "in as few clusters as possible",
}
_SKIP_REASONS = {
    "settled": "It is already scheduled and has not changed, so it stays.",
    "suspended": "Its scheduling is suspended, so it stays.",
    "other-scheduler": "It belongs to another scheduler, so it stays.",
}
# The first words that are capitalised. Any other may be a user's name, which must stay as it is.
_OPENERS = ("it", "its", "every", "the", "there", "add", "ask", "raise", "set", "preempted")
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def _undecided(explanation: Explanation) -> dict[str, UndecidedEntry]:
    cause = explanation.undecided
    return undecided_entries({explanation.target.work: cause} if cause else {})


def _state(explanation: Explanation) -> str:
    if explanation.undecided:
        return "undecided"
    if explanation.runs:
        return "runs"
    outcomes = (each.outcome for each in explanation.admissions)
    return "evicted" if any(e.eviction or (e.loop and e.admission) for e in outcomes) else "waits"


def explanation_document(explanation: Explanation) -> Json:
    """The work's entries as in the plan document, with each stage's facts added."""
    entries, binding = EntryBuilder(), explanation.binding
    return {
        "version": VERSION,
        "key": explanation.target.key,
        "state": _state(explanation),
        "waitsAt": _STAGES.get(explanation.blocked_at),
        "undecided": to_builtins(_undecided(explanation)),
        "disagreements": to_builtins(explanation.disagreements),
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


class ExplanationTable:
    """The verdict, each stage's facts, then what would help."""

    def __init__(self, page: Page, explanation: Explanation, everything: bool) -> None:
        self._page = page
        self._explanation = explanation
        self._most = None if everything else _ROWS
        self._names = None if everything else _NAMES

    def text(self) -> str:
        explanation, page = self._explanation, self._page
        is_evicted = _state(explanation) == "evicted"
        verdict = "is evicted" if is_evicted else _VERDICTS[explanation.blocked_at]
        if explanation.is_in_loop:
            verdict = "is in a preemption loop"
        elif explanation.runs and any(e.outcome.restarted_after for e in explanation.admissions):
            verdict = "is evicted, and runs again"
        if explanation.undecided:
            verdict = "is undecided"
        elif any(each.key == explanation.target.work for each in explanation.disagreements):
            verdict += " in this plan, but the cluster says otherwise"
        page.heading(f"{explanation.target.key} {verdict}")
        has_entries = explanation.admissions or explanation.binding or explanation.packing
        if explanation.undecided and has_entries:
            page.text("What each stage shows below is only a best guess.")
        elif not (has_entries or explanation.undecided):
            page.text("No stage has anything to decide: it has no queue, policy or known nodes.")
        write_undecided(page, _undecided(explanation), everything=True)
        write_disagreements(page, explanation.disagreements, everything=self._most is None)
        admissions, binding = explanation.admissions, explanation.binding
        at_home = [each for each in admissions if not (each.outcome.cluster and binding)]
        self._write_admissions(at_home)
        if explanation.clusters:
            self._write_clusters(explanation.clusters)
        self._write_admissions([each for each in admissions if each not in at_home])
        self._write_nodes()
        if explanation.blocked_at is not BlockedAt.NOTHING:
            self._write_remedies()
        return str(page)

    def _write_admissions(self, admissions: Sequence[AdmissionExplanation]) -> None:
        explanation = self._explanation
        for each in admissions:
            self._write_admission(each)
        unlisted = explanation.workload_count - len(explanation.admissions)
        if unlisted > 0 and explanation.admissions[-1] in admissions:
            rest = counted(unlisted, "more Workload")
            self._page.text(f"It has {rest}; `apportion plan --all` lists their keys.")

    def _write_admission(self, admission: AdmissionExplanation) -> None:
        page, outcome, facts = self._page, admission.outcome, admission.facts
        key = outcome.workload.key
        page.heading("Quota" if key == self._explanation.target.key else f"Quota for {key}")
        if outcome.loop:
            page.text(f"Kueue would never settle: {outcome.loop}.")
        elif eviction := outcome.eviction or outcome.restarted_after:
            page.text(_sentence(f"{eviction}; then {what_follows(outcome, in_full=True)}"))
        elif outcome.reason:
            page.text(_sentence(str(outcome.reason)))
        else:
            page.text("Admitted by this plan." if outcome.is_new else "Already admitted.")
        page.text(_queue_line(facts))
        for pod_set in facts.pod_sets:
            page.blank()
            if len(facts.pod_sets) > 1:
                page.text(f"Pod set {pod_set.name}, {counted(pod_set.count, 'pod')}:")
            self._write_flavors(pod_set.flavors)
        if facts.ahead:
            ahead = self._workload_list(facts.ahead, facts.ahead_count, facts.cluster_queue)
            page.text(ahead, lead="Ahead of it: ")
        if facts.estimated_start is not None:
            start = _start(facts.estimated_start, self._explanation.now)
            page.text(start, lead="Estimated start: ")

    def _write_flavors(self, flavors: Sequence[FlavorFacts]) -> None:
        page = self._page
        header = ("flavor", "resource", "needs", "quota", "used", "borrowable", "verdict")
        rows = [
            (f.flavor or "none", r.resource, r.needed, r.quota, r.used, r.borrowable, r.verdict)
            for f in flavors
            if not f.obstacle
            for r in f.resources
        ]
        if rows:
            page.table(header, rows, right=(2, 3, 4, 5))
        for flavor in flavors:
            if flavor.obstacle:
                page.text(f"Flavor {flavor.flavor} {flavor.obstacle}.")
                continue
            if flavor.chosen and len({each.flavor for each in flavors}) > 1:
                page.text(f"It has flavor {flavor.flavor}.")
            for each in flavor.resources:
                if each.shortfall_amount and each.holders:
                    holders = self._workload_list(each.holders, each.holder_count)
                    page.text(f"{each.resource} on {flavor.flavor} is held by {holders}.")

    def _workload_list(self, holders: Sequence[WorkloadFacts], count: int, queue: str = "") -> str:
        shown = [
            f"{each.workload} ({f'{each.amount}, ' if each.amount else ''}"
            f"{f'in {each.cluster_queue}, ' if each.cluster_queue != queue else ''}"
            f"priority {each.priority})"
            for each in holders[: self._names]
        ]
        rest = count - len(shown)
        return ", ".join(shown) + (f" and {rest:,} more" if rest > 0 else "")

    def _write_clusters(self, facts: ClusterFacts) -> None:
        page = self._page
        page.heading("Clusters")
        if facts.reason:
            page.text(_sentence(str(facts.reason)))
        elif facts.skip_reason:
            page.text(_SKIP_REASONS[facts.skip_reason])
        elif facts.replicas:
            page.text(f"{counted(facts.replicas, 'replica')}, {_DIVISIONS[facts.division]}.")
        for failed in facts.failed_affinities:
            page.text(f"Affinity {failed.affinity} failed: {failed.reason}.")
        if not facts.clusters:
            return
        page.text("Clusters rank by score, then by room, which is the lowest estimate.")
        page.blank()
        header = ("rank", "cluster", "score", "summary", "models", "nodes", "room", "result")
        rows = [_cluster_row(each) for each in facts.clusters[: self._most]]
        used = [at for at in range(len(header)) if any(row[at] is not None for row in rows)]
        cells = [["-" if row[at] is None else row[at] for at in used] for row in rows]
        right = [n for n, at in enumerate(used) if header[at] not in ("cluster", "result")]
        page.table([header[at] for at in used], cells, right=right)
        page.more(len(facts.clusters) - len(rows), "cluster")

    def _write_nodes(self) -> None:
        explanation, page = self._explanation, self._page
        reasons = (each.reason for each in explanation.packing.values())
        if refusals := list(dict.fromkeys(each for each in reasons if isinstance(each, Refusal))):
            page.heading("Pods")
            for refusal in refusals[: self._most]:
                page.text(_sentence(str(refusal)))
        for cluster, facts in list(explanation.nodes.items())[: self._most]:
            page.heading(f"Nodes in {cluster}" if cluster else "Nodes")
            self._write_fit(facts)
        running = sum(each.running for each in explanation.packing.values())
        pinned = [
            words
            for each in explanation.packing.values()
            for words in reservation_labels(each)
            if " gpu " in words or " cores " in words
        ]
        if explanation.packing and not (explanation.nodes or refusals):
            page.heading("Nodes")
            page.text(f"It needs no new pod; {running:,} already run.")
        elif running:
            page.text(f"{running:,} of its pods already run, and stay where they are.")
        if pinned:
            page.text(listed(pinned, self._most), lead="Devices and cores: ")

    def _write_fit(self, facts: NodeFacts) -> None:
        for pod_set in facts.pod_sets:
            of = f" of {pod_set.name}" if len(facts.pod_sets) > 1 else ""
            room = f"room on {pod_set.feasible_nodes:,} of {counted(facts.nodes, 'node')}"
            fit = min(pod_set.fit, pod_set.wanted)
            self._page.text(f"{fit:,} of {counted(pod_set.wanted, 'pod')}{of} would fit; {room}.")
            self._write_pod_set(pod_set)
        if not facts.fits and all(each.fit >= each.wanted for each in facts.pod_sets):
            self._page.text(_sentence(facts.reason))

    def _write_pod_set(self, facts: PodSetNodeFacts) -> None:
        page = self._page
        if facts.causes:
            page.text(f"{', '.join(map(str, facts.causes))}.", lead="No room: ")
        if facts.closest:
            page.blank()
            page.table(("nearest miss", "why"), ((each.node, each) for each in facts.closest))
        if facts.chosen:
            page.text(f"Strategy {facts.strategy} takes {facts.goal}.")
            page.blank()
            rows = [(each.node, each.pods, each.why) for each in facts.chosen[: self._most]]
            page.table(("node", "pods", "why"), rows, right=(1,))
            page.more(len(facts.chosen) - len(rows), "node")
        if facts.chosen and facts.scores:
            self._write_scores(facts)

    def _write_scores(self, facts: PodSetNodeFacts) -> None:
        page, scores = self._page, facts.scores
        page.blank()
        page.text(f"The best nodes for its {'first ' if facts.wanted > 1 else ''}pod, by plugin:")
        page.blank()
        rows: list[tuple[object, ...]] = [
            (plugin, weight, *(each.plugins[plugin] for each in scores))
            for plugin, weight in facts.weights.items()
        ]
        rows.append(("total", "", *(each.total for each in scores)))
        header = ("plugin", "weight", *(each.node for each in scores))
        # As a row, since a header's case would change the nodes' names.
        page.table(None, [header, *rows], right=tuple(range(1, len(header))))

    def _write_remedies(self) -> None:
        explanation, page = self._explanation, self._page
        page.heading("What would let it run")
        for number, remedy in enumerate(explanation.remedies, 1):
            text = _sentence(", and ".join(map(str, remedy.changes)))
            page.text(text + ("" if remedy.smallest else " Less may do."), lead=f"{number}. ")
        if explanation.remedies:
            page.text("Each was checked by planning again with only that change made.")
        elif any(each.outcome.state == "reserved" for each in explanation.admissions):
            page.text("Only its admission checks becoming Ready, which is up to their controllers.")
        elif not explanation.cut_short:
            tried = "quota, priority, size, tolerations or nodes"
            page.text(f"No change of {tried} was found that does.")
        if explanation.cut_short:
            plans = counted(explanation.plans, "plan")
            page.text(f"The search stopped after {plans}; --plans allows more.")


def _sentence(text: str) -> str:
    first = text[:1].upper() if text.partition(" ")[0] in _OPENERS else text[:1]
    return f"{first}{text[1:]}."


def _queue_line(facts: QuotaFacts) -> str:
    path = [f"LocalQueue {facts.local_queue}"]
    if facts.cluster_queue:
        order = f" ({facts.strategy})" if facts.strategy else ""
        path.append(f"ClusterQueue {facts.cluster_queue}{order}")
    if facts.cohort:
        path.append(f"cohort {facts.cohort}")
    return f"Priority {facts.priority}, in {', '.join(path)}."


def _start(start: float, now: float) -> str:
    if start > _LATEST:
        return "never, in practice"
    wait = timedelta(seconds=round(max(start - now, 0)))
    moment = datetime.fromtimestamp(start, UTC)
    return f"in {wait} ({moment:%Y-%m-%d %H:%M} UTC), by the declared maximum run times"


def _cluster_row(fact: ClusterFact) -> tuple[object, ...]:
    if fact.ruled_out:
        result = f"ruled out: a cluster {fact.why_not}" + (f" ({fact.taint})" if fact.taint else "")
    elif fact.replicas is None:
        result = "not chosen"
    else:
        result = f"gets {counted(fact.replicas, 'replica')}" if fact.replicas else "gets a copy"
    estimates = (fact.summary, fact.models, fact.nodes, fact.available)
    return (fact.rank, fact.name, fact.score, *estimates, result)
