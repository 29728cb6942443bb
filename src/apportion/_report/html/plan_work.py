"""A plan's table of work: a row for each job, Deployment or other piece of work."""

from collections import Counter
from collections.abc import Iterator, Sequence

from apportion._manifests import Fleet
from apportion._model.durations import format_duration
from apportion._model.outcome import Outcome, WorkloadOutcome, scoped
from apportion._model.reasons import Reason
from apportion._model.text import counted
from apportion._model.work import Work
from apportion._report.html.data_table import Column, DataTable, Detail, HtmlRow, Number, data_table
from apportion._report.html.page import Tone
from apportion._report.html.plan_occupants import Occupants
from apportion._report.plan_table import new_places, reservation_labels
from apportion._report.settled import what_follows
from apportion._report.summary import idle_gpus, in_gpus
from apportion._report.terminal import listed, with_count
from apportion._report.work_outcomes import WorkOutcome, WorkPhase

_TONES: dict[WorkPhase, Tone] = {
    WorkPhase.LOST: "bad",
    WorkPhase.BLOCKED: "bad",
    WorkPhase.LOOPS: "bad",
    WorkPhase.EVICTED: "bad",
    WorkPhase.STRANDED: "bad",
    WorkPhase.STARTS: "good",
    WorkPhase.MOVES: "",
    WorkPhase.RUNS: "",
}
_COLUMNS = (
    Column("Work", "name"),
    Column("State", "state", filters=True),
    Column("Queue", filters=True, minor=True),
    Column("GPUs", "number", minor=True),
    Column("Age", "number", minor=True),
    Column("Where", minor=True),
    Column("Cause", filters=True, minor=True),
)


def work_table(
    work: Sequence[WorkOutcome], outcome: Outcome, fleet: Fleet, occupants: Occupants
) -> DataTable:
    specs = {each.value.key: each.value for each in fleet.events if isinstance(each.value, Work)}
    texts = _ReasonTexts()
    rows = []
    for each in work:
        figures = _gpus(each, specs.get(each.key)), _age(specs.get(each.key), fleet.latest)
        first = (each.key, each.phase.removeprefix("is "), each.queues, *figures)
        tone = _TONES.get(each.phase, "warn")
        if each.phase is WorkPhase.UNDECIDED:
            why = [("Cannot tell", str(outcome.undecided[each.key]))]
            rows.append(HtmlRow((*first, "", "cannot tell"), why, tone))
            continue
        bound = [with_count(*pair) for pair in sorted(occupants.bound.get(each.key, {}).items())]
        where = listed(new_places(each) or bound or list(each.clusters), 2)
        causes = list(dict.fromkeys(texts.of(reason)[0] for _, reason, _ in each.reasons()))
        rows.append(HtmlRow((*first, where, causes), list(_details(each, bound, texts)), tone))
    return data_table(("piece of work", "pieces of work"), _COLUMNS, rows)


class _ReasonTexts(dict[int, tuple[str, str]]):
    """Thousands of rows share a reason, so each one's heading and message are made once."""

    def of(self, reason: Reason) -> tuple[str, str]:
        return self.get(id(reason)) or self.setdefault(id(reason), (reason.heading(), str(reason)))


def _gpus(work: WorkOutcome, spec: Work | None) -> Number:
    asked = spec.gpus if spec else 0
    if work.binding and work.binding.binding.placement.division == "duplicated":
        asked *= max(len(work.clusters), 1)
    return Number(f"{in_gpus(asked):,}" if asked else "", asked)


def _age(spec: Work | None, now: float) -> Number:
    """Blank for work that has no creation time, which counts as the newest."""
    if spec is None or not 0 < spec.created <= now:
        return Number("", -1)
    return Number(format_duration(now - spec.created), now - spec.created)


def _details(work: WorkOutcome, bound: Sequence[str], texts: _ReasonTexts) -> Iterator[Detail]:
    if priorities := sorted({each.workload.priority for each in work.workloads}):
        yield "Priority", ", ".join(map(str, priorities))
    alike = Counter(line for each in work.workloads for line in _admission(work, each, texts))
    for (label, text), count in alike.items():
        several = len(work.workloads) > 1
        yield label, f"{text} ({counted(count, 'Workload')})" if several else text
    if names := [e.workload.key for e in work.workloads if e.workload.key != work.key]:
        yield "Workloads", ", ".join(names)
    if binding := work.binding:
        if binding.division is not None:
            verb = "stays on" if binding.binding.skip_reason else "goes to"
            clusters = ", ".join(with_count(*each) for each in work.clusters.items())
            yield "Place", f"{verb} {clusters or 'no cluster'}"
        if binding.reason:
            yield "Place", texts.of(binding.reason)[1]
    if bound:
        yield "Already on", ", ".join(bound)
    if added := reservation_labels(*work.packings):
        yield "New pods on", ", ".join(added)
    if unplaced := sum(each.unplaced for each in work.packings):
        yield "With no node", counted(unplaced, "pod")
    if idle := sum(each.idle_milli_gpus for each in work.packings):
        yield "Its other pods keep", idle_gpus(in_gpus(idle))
    if victims := [key for each in work.packings for key, _, _ in each.preempted]:
        yield "Preempts", ", ".join(victims)
    messages = (texts.of(reason)[1] for each in work.packings if (reason := each.reason))
    yield from (("Pack", message) for message in dict.fromkeys(messages))


def _admission(
    work: WorkOutcome, outcome: WorkloadOutcome, texts: _ReasonTexts
) -> Iterator[Detail]:
    label = f"Admit in {outcome.cluster}" if work.binding and outcome.cluster else "Admit"
    if eviction := outcome.eviction or outcome.restarted_after:
        yield label, str(eviction)
        yield "Then", what_follows(outcome)
    if outcome.loop:
        yield "Loop", str(outcome.loop)
    queue = scoped(outcome.cluster, outcome.cluster_queue)
    for each in outcome.admission.assignments if outcome.admission else ():
        flavors = ", ".join(sorted(set(each.flavors.values())))
        pods = f"{counted(each.count, 'pod')} of pod set {each.pod_set}"
        on = f", in flavor {flavors}" if flavors else ""
        yield label, f"ClusterQueue {queue} has quota reserved for {pods}{on}"
    if outcome.reason:
        yield label, texts.of(outcome.reason)[1]
