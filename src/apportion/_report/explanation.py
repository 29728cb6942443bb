"""The result of `apportion explain`, as JSON or for a terminal."""

from collections.abc import Sequence

from msgspec import to_builtins

from apportion._admit.explain.facts import FlavorFacts, QuotaFacts
from apportion._admit.explain.holders import WorkloadFacts
from apportion._admit.reasons import NoTopologyFit
from apportion._analysis.explanation import AdmissionExplanation, WorkExplanation
from apportion._analysis.search import Remedy
from apportion._analysis.trial import BlockedAt
from apportion._model.durations import format_duration
from apportion._model.multikueue import AwaitingWorker
from apportion._model.outcome import WorkloadOutcome
from apportion._model.refusals import Refusal
from apportion._model.text import counted
from apportion._pack import NodeFacts, PodSetNodeFacts
from apportion._place import ClusterFact, ClusterFacts
from apportion._report.answer import answer, moment
from apportion._report.document import VERSION, EntryBuilder, Json
from apportion._report.overviews import since, write_occupants
from apportion._report.plan_table import reservation_labels
from apportion._report.settled import what_follows
from apportion._report.terminal import Page, listed, with_count
from apportion._report.undecided import UndecidedEntry, undecided_entries, write_undecided
from apportion._report.verdicts import write_disagreements

_ROWS, _NAMES = 8, 4
_STAGES = {
    BlockedAt.ADMIT: "admit",
    BlockedAt.PLACE: "place",
    BlockedAt.ADMIT_IN_MEMBER: "admit",
    BlockedAt.PACK: "pack",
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


def _undecided(explanation: WorkExplanation) -> dict[str, UndecidedEntry]:
    cause = explanation.undecided
    return undecided_entries({explanation.target.work: cause} if cause else {})


def _state(explanation: WorkExplanation) -> str:
    if explanation.undecided:
        return "undecided"
    if explanation.runs:
        return "runs"
    outcomes = (each.outcome for each in explanation.admissions)
    return "evicted" if any(e.eviction or (e.loop and e.admission) for e in outcomes) else "waits"


class WorkReport:
    def __init__(self, explanation: WorkExplanation) -> None:
        self._explanation = explanation

    @property
    def passes(self) -> bool:
        return self._explanation.runs

    def document(self) -> Json:
        return _document(self._explanation)

    def text(self, page: Page, everything: bool) -> str:
        return _Table(page, self._explanation, everything).text()


def _document(explanation: WorkExplanation) -> Json:
    """The work's entries as in the plan document, with each stage's facts added."""
    entries, binding = EntryBuilder(), explanation.binding
    start = {"estimatedStart": explanation.estimated_start}
    unpropagated = "place" if explanation.is_unpropagated else None
    return {
        "version": VERSION,
        "key": explanation.target.key,
        "state": _state(explanation),
        "answer": answer(explanation),
        "waitsAt": _STAGES.get(explanation.blocked_at, unpropagated),
        **start,
        "preempts": explanation.preempts,
        "podsPreemptedBy": explanation.preempted_by,
        "undecided": to_builtins(_undecided(explanation)),
        "disagreements": to_builtins(explanation.disagreements),
        "workloads": {
            each.outcome.workload.key: entries.workload(each.outcome)
            | {"quota": to_builtins(each.facts) | start}
            for each in explanation.admissions
        },
        "policies": to_builtins(explanation.policies),
        "binding": binding and entries.binding(binding),
        "clusters": to_builtins(explanation.clusters),
        "packing": {key: entries.packing(each) for key, each in explanation.packing.items()},
        "nodes": [
            {"cluster": cluster, **to_builtins(facts), "holders": [], "notPreempted": ""}
            | (to_builtins(explanation.node_holders.get(cluster)) or {})
            for cluster, facts in explanation.nodes.items()
        ],
        "afresh": to_builtins(explanation.afresh),
        "remedies": [
            {
                "changes": [change.to_dict() for change in each.changes],
                "smallest": each.smallest,
                "evicts": list(each.effects.evicts),
                "holdsBack": list(each.effects.holds_back),
            }
            for each in explanation.remedies
        ],
        "search": {"plans": explanation.plans, "cutShort": explanation.cut_short},
    }


class _Table:
    """The answer, each stage's facts, then what would help."""

    def __init__(self, page: Page, explanation: WorkExplanation, everything: bool) -> None:
        self._page = page
        self._explanation = explanation
        self._most = None if everything else _ROWS
        self._names = None if everything else _NAMES

    def text(self) -> str:
        explanation, page = self._explanation, self._page
        page.heading(answer(explanation))
        has_entries = explanation.admissions or explanation.binding or explanation.packing
        if explanation.undecided and has_entries:
            page.text("What each stage shows below is only a best guess.")
        write_undecided(page, _undecided(explanation), everything=True)
        write_disagreements(page, explanation.disagreements, everything=self._most is None)
        admissions, binding = explanation.admissions, explanation.binding
        is_sent = binding or any(each.outcome.nomination for each in admissions)
        at_home = [each for each in admissions if not (each.outcome.cluster and is_sent)]
        self._write_admissions(at_home)
        for each in at_home[: self._most]:
            self._write_workers(each.outcome)
        self._write_policies()
        if explanation.clusters:
            self._write_clusters(explanation.clusters)
        self._write_admissions([each for each in admissions if each not in at_home])
        self._write_nodes()
        if explanation.preempts:
            page.heading("What it preempts")
            page.text(listed(explanation.preempts, self._most))
        self._write_afresh()
        if explanation.blocked_at is not BlockedAt.NOTHING:
            self._write_start()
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
            page.text(f"Kueue would keep preempting: {outcome.loop}.")
        elif eviction := outcome.eviction or outcome.restarted_after:
            page.text(_sentence(f"{eviction}; then {what_follows(outcome, in_full=True)}"))
        elif outcome.reason:
            if self._explanation.undecided or outcome.reason != self._explanation.reason:
                page.text(_sentence(str(outcome.reason)))
        elif outcome.is_new:
            page.text("Admitted by this plan.")
        else:
            at = outcome.admission.reserved_at if outcome.admission else 0
            page.text(f"Admitted since {moment(at)}." if at else "Already admitted.")
        page.text(_queue_line(facts))
        for pod_set in facts.pod_sets:
            page.blank()
            if len(facts.pod_sets) > 1:
                page.text(f"Pod set {pod_set.name}, {counted(pod_set.count, 'pod')}:")
            self._write_flavors(pod_set.flavors)
        if facts.ahead:
            page.blank()
            ahead = [_named(each) for each in facts.ahead]
            page.text(self._some(ahead, facts.ahead_count), lead="Ahead of it: ")
        self._write_obstacles(facts)

    def _write_obstacles(self, facts: QuotaFacts) -> None:
        page, in_topology = self._page, isinstance(self._explanation.reason, NoTopologyFit)
        if facts.not_preempted:
            page.heading("Why it does not preempt")
        for group in facts.not_preempted[: self._most]:
            # What is in a topology's way is listed nowhere else.
            names = [_named(each, with_since=in_topology) for each in group.workloads]
            page.text(f"{self._some(names, group.count)}: {group.message}.", lead="- ")
        page.more(len(facts.not_preempted) - len(facts.not_preempted[: self._most]), "cause")
        if facts.left_out_nodes:
            page.heading("Nodes left out of the topology")
        for nodes in facts.left_out_nodes[: self._most]:
            where = f"Topology {nodes.topology}, flavor {nodes.flavor}"
            page.text(f"{listed(nodes.nodes, self._most)}: {nodes.cause} ({where}).", lead="- ")
        page.more(len(facts.left_out_nodes) - len(facts.left_out_nodes[: self._most]), "cause")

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
                    page.blank()
                    page.text(f"{each.resource} in flavor {flavor.flavor} is used by:")
                    self._write_holders(each.holders, each.holder_count)

    def _write_holders(self, holders: Sequence[WorkloadFacts], count: int) -> None:
        for each in holders[: self._most]:
            details = (f"priority {each.priority}", since(each.since, each.planned))
            uses = f"{each.workload}: {each.amount} in ClusterQueue {each.cluster_queue}"
            self._page.text(", ".join(filter(None, (uses, *details))), lead="- ")
        if rest := count - len(holders[: self._most]):
            self._page.text(f"... and {rest:,} more; `explain` of a ClusterQueue lists its own")

    def _some(self, names: Sequence[str], count: int) -> str:
        rest = count - len(names[: self._names])
        return ", ".join(names[: self._names]) + (f" and {rest:,} more" if rest > 0 else "")

    def _write_policies(self) -> None:
        page, policies = self._page, self._explanation.policies
        if policies:
            page.heading("Policies")
        for each in policies[: self._most]:
            priority = "" if each.priority is None else f" (priority {each.priority})"
            verdict = "applies" if each.applies else "loses" if each.selects else "has no effect"
            page.text(f"{each.kind} {each.name}{priority} {verdict}: {each.why}.", lead="- ")
        page.more(len(policies) - len(policies[: self._most]), "line")

    def _write_afresh(self) -> None:
        page, afresh = self._page, self._explanation.afresh
        if afresh is None:
            return
        page.heading("Where it would land afresh")
        if clusters := afresh.clusters:
            why = str(clusters.reason or "")
            given = [(e.name, e.replicas) for e in clusters.clusters if e.replicas is not None]
        else:
            assert afresh.nodes is not None
            why = afresh.nodes.reason
            given = [(n.node, n.pods) for each in afresh.nodes.pod_sets for n in each.chosen]
        places = listed([with_count(*each) for each in given], self._most)
        result = f"not fit: {why}" if why else f"go to {places or 'no cluster'}"
        page.text(f"If it were deleted and submitted again, it would {result}.")

    def _write_start(self) -> None:
        start, page = self._explanation.estimated_start, self._page
        if start is not None:
            page.heading("Estimated start")
            wait = format_duration(max(round(start - self._explanation.start), 0))
            page.text(
                f"{moment(start)}, in {wait}, if other work lasts its declared maximum run time"
                " and nothing more is submitted."
            )

    def _write_workers(self, outcome: WorkloadOutcome) -> None:
        facts = outcome.nomination.facts if outcome.nomination else ()
        if facts := outcome.reason.workers if isinstance(outcome.reason, AwaitingWorker) else facts:
            self._page.heading("Workers")
            for each in facts[: self._most]:
                self._page.text(f"{each}.", lead=f"{each.name}: ")
            self._page.more(len(facts) - len(facts[: self._most]), "worker")

    def _write_clusters(self, facts: ClusterFacts) -> None:
        page = self._page
        page.heading("Clusters")
        for cause in self._explanation.binding.evictions if self._explanation.binding else ():
            page.text(f"It is {cause}.")
        if facts.reason:
            if self._explanation.undecided or facts.reason != self._explanation.reason:
                page.text(_sentence(str(facts.reason)))
        elif facts.skip_reason:
            page.text(_SKIP_REASONS[facts.skip_reason])
        elif facts.components:
            names = listed(facts.components, self._names)
            page.text(
                f"Its components ({names}) go to one cluster. The estimates count whole sets."
            )
        elif facts.replicas:
            page.text(f"{counted(facts.replicas, 'replica')}, {_DIVISIONS[facts.division]}.")
        for failed in facts.failed_affinities:
            page.text(f"Affinity {failed.affinity} failed: {failed.reason}.")
        if not facts.clusters:
            return
        page.text("Clusters rank by score, then by available replicas: the lowest estimate.")
        page.blank()
        header = (
            "rank",
            "cluster",
            "score",
            "by summary",
            "by models",
            "by nodes",
            "available",
            "result",
        )
        rows = [_cluster_row(each) for each in facts.clusters[: self._most]]
        used = [at for at in range(len(header)) if any(row[at] is not None for row in rows)]
        cells = [["-" if row[at] is None else row[at] for at in used] for row in rows]
        right = [n for n, at in enumerate(used) if header[at] not in ("cluster", "result")]
        page.table([header[at] for at in used], cells, right=right)
        page.more(len(facts.clusters) - len(rows), "cluster")

    def _write_nodes(self) -> None:
        explanation, page = self._explanation, self._page
        reasons = (each.reason for each in explanation.packing.values())
        refusals = list(dict.fromkeys(each for each in reasons if isinstance(each, Refusal)))
        if others := [e for e in refusals if explanation.undecided or e != explanation.reason]:
            page.heading("Pods")
            for refusal in others[: self._most]:
                page.text(_sentence(str(refusal)))
        for cluster, facts in list(explanation.nodes.items())[: self._most]:
            later = (
                ", were it admitted now"
                if explanation.pending_count and not explanation.packing
                else ""
            )
            page.heading((f"Nodes in {cluster}" if cluster else "Nodes") + later)
            self._write_fit(facts)
            if found := explanation.node_holders.get(cluster):
                page.blank()
                page.text("The nodes that could fit its pods are used by:")
                write_occupants(page, found.holders, self._most)
                if found.not_preempted:
                    page.text(f"{found.not_preempted}.", lead="Why it does not preempt: ")
        running = sum(each.running for each in explanation.packing.values())
        pinned = [
            words
            for each in explanation.packing.values()
            for words in reservation_labels(each)
            if " gpu " in words or " cores " in words
        ]
        if explanation.packing and not (explanation.nodes or refusals):
            page.heading("Nodes")
            page.text(f"It has {counted(running, 'running pod')}, and needs no more.")
        elif running:
            page.text(
                f"It also has {counted(running, 'running pod')}, which the plan does not move."
            )
        if pinned:
            page.text(listed(pinned, self._most), lead="Devices and cores: ")

    def _write_fit(self, facts: NodeFacts) -> None:
        for pod_set in facts.pod_sets:
            of = f" of {pod_set.name}" if len(facts.pod_sets) > 1 else ""
            room = f"{pod_set.feasible_nodes:,} of {counted(facts.nodes, 'node')} can take one"
            fit = min(pod_set.fit, pod_set.wanted)
            self._page.text(f"{fit:,} of {counted(pod_set.wanted, 'pod')}{of} would fit; {room}.")
            self._write_pod_set(pod_set)
        if not facts.fits and all(each.fit >= each.wanted for each in facts.pod_sets):
            self._page.text(_sentence(facts.reason))

    def _write_pod_set(self, facts: PodSetNodeFacts) -> None:
        page = self._page
        if facts.causes:
            page.text(f"{', '.join(map(str, facts.causes))}.", lead="Ruled out: ")
        if facts.closest:
            page.blank()
            page.table(("closest to fitting", "why"), ((each.node, each) for each in facts.closest))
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
            page.text(self._remedy(remedy), lead=f"{number}. ")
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

    def _remedy(self, remedy: Remedy) -> str:
        evicts, holds_back = remedy.effects.evicts, remedy.effects.holds_back
        costs = [f"evicts {listed(evicts, self._names)}"] if evicts else []
        costs += [f"delays {listed(holds_back, self._names)}"] if holds_back else []
        cost = " and ".join(costs) or "costs other work nothing"
        doubt = "" if remedy.smallest else " A smaller change may be enough."
        return f"{_sentence(', and '.join(map(str, remedy.changes)))} This {cost}.{doubt}"


def _sentence(text: str) -> str:
    first = text[:1].upper() if text.partition(" ")[0] in _OPENERS else text[:1]
    return f"{first}{text[1:]}."


def _named(facts: WorkloadFacts, *, with_since: bool = False) -> str:
    when = since(facts.since, facts.planned) if with_since else ""
    return f"{facts.workload} (priority {facts.priority}{', ' if when else ''}{when})"


def _queue_line(facts: QuotaFacts) -> str:
    usage = (
        "" if facts.local_queue_usage is None else f" (past usage {facts.local_queue_usage:.4g})"
    )
    path = [f"LocalQueue {facts.local_queue}{usage}"]
    if facts.cluster_queue:
        order = f" ({facts.strategy})" if facts.strategy else ""
        path.append(f"ClusterQueue {facts.cluster_queue}{order}")
    if facts.cohort:
        path.append(f"cohort {facts.cohort}")
    return f"Priority {facts.priority}, in {', '.join(path)}."


def _cluster_row(fact: ClusterFact) -> tuple[object, ...]:
    if fact.ruled_out:
        result = f"ruled out: a cluster {fact.why_not}" + (f" ({fact.taint})" if fact.taint else "")
    elif fact.replicas is None:
        result = "not chosen"
    else:
        result = f"gets {counted(fact.replicas, 'replica')}" if fact.replicas else "gets a copy"
    estimates = (fact.summary, fact.models, fact.nodes, fact.available)
    return (fact.rank, fact.name, fact.score, *estimates, result)
