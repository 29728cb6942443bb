"""A plan's work as table rows: its state, and what each stage decided."""

from collections.abc import Iterator

from apportion._model.outcome import BindingOutcome, Outcome, PackingOutcome, WorkloadOutcome
from apportion._model.reasons import Reason
from apportion._model.text import counted
from apportion._report.html.data_table import Column, Detail, HtmlRow
from apportion._report.html.page import Tone
from apportion._report.plan_table import reservation_labels
from apportion._report.summary import stranded_work
from apportion._report.terminal import listed

EVICTED, STRANDED, WAITS, IN_PART = "evicted", "stranded", "waits", "runs in part"
STARTS, RUNS = "starts", "runs"
# The most harmful first, which is the order of the rows.
_TONES: dict[str, Tone] = {
    EVICTED: "bad",
    STRANDED: "bad",
    WAITS: "warn",
    IN_PART: "warn",
    STARTS: "good",
    RUNS: "",
}
COLUMNS = (
    Column("Work", "name"),
    Column("State", "state", filters=True),
    Column("Queue", filters=True, minor=True),
    Column("Where", minor=True),
    Column("Cause", filters=True, minor=True),
)


def rows(outcome: Outcome) -> list[HtmlRow]:
    stranded, builder = stranded_work(outcome), _DetailBuilder()
    found = []
    for key in sorted({*outcome.workloads, *outcome.bindings, *outcome.packing}):
        stages = outcome.workloads.get(key), outcome.bindings.get(key), outcome.packing.get(key)
        workload, binding, packing = stages
        state = STRANDED if key in stranded else _state(*stages)
        reason = next((each.reason for each in stages if each and each.reason), None)
        queue = workload.cluster_queue if workload else ""
        cause = reason.heading() if reason else ""
        cells = (key, state, queue, listed(_places(binding, packing), 2), cause)
        found.append(HtmlRow(cells, list(builder.details(*stages)), _TONES[state]))
    order = {state: index for index, state in enumerate(_TONES)}
    return sorted(found, key=lambda row: order[str(row.cells[1])])


def _state(
    workload: WorkloadOutcome | None, binding: BindingOutcome | None, packing: PackingOutcome | None
) -> str:
    if workload and workload.eviction:
        return EVICTED
    if (workload and workload.state != "admitted") or (binding and binding.division is None):
        return WAITS
    if packing and packing.unplaced:
        return IN_PART if packing.adds_pods or packing.running else WAITS
    is_new = (workload and workload.is_new) or (binding and binding.is_new)
    return STARTS if is_new or (packing and packing.adds_pods) else RUNS


def _places(binding: BindingOutcome | None, packing: PackingOutcome | None) -> list[str]:
    return (reservation_labels(packing) if packing else []) or _clusters(binding)


def _clusters(binding: BindingOutcome | None) -> list[str]:
    shares = binding.division.clusters.items() if binding and binding.division else ()
    return [f"{name} x{count}" if count else name for name, count in shares]


class _DetailBuilder:
    """Builds rows' details. Thousands share a reason, so each reason is formatted once."""

    def __init__(self) -> None:
        self._reasons: dict[int, str] = {}

    def details(
        self,
        workload: WorkloadOutcome | None,
        binding: BindingOutcome | None,
        packing: PackingOutcome | None,
    ) -> Iterator[Detail]:
        if workload:
            yield from _admission(workload)
            yield from self._reason("Admit", workload.reason)
        if binding:
            if binding.division is not None:
                verb = "stays on" if binding.binding.skip_reason else "goes to"
                yield "Place", f"{verb} {', '.join(_clusters(binding)) or 'no cluster'}"
            yield from self._reason("Place", binding.reason)
        if packing:
            if packing.adds_pods:
                yield "Pack", ", ".join(reservation_labels(packing))
            if packing.running:
                yield "Already running", counted(packing.running, "pod")
            if packing.unplaced:
                yield "With no node", counted(packing.unplaced, "pod")
            yield from self._reason("Pack", packing.reason)

    def _reason(self, stage: str, reason: Reason | None) -> Iterator[Detail]:
        if reason is not None:
            if id(reason) not in self._reasons:
                self._reasons[id(reason)] = str(reason)
            yield stage, self._reasons[id(reason)]


def _admission(outcome: WorkloadOutcome) -> Iterator[Detail]:
    yield "Priority", str(outcome.workload.priority)
    if outcome.work != outcome.workload.key:
        yield "Part of", outcome.work
    if outcome.eviction:
        yield "Admit", str(outcome.eviction)
    for each in outcome.admission.assignments if outcome.admission else ():
        flavors = ", ".join(sorted(set(each.flavors.values()))) or "no flavor"
        pods = f"{counted(each.count, 'pod')} of {each.pod_set}"
        yield "Admit", f"{outcome.cluster_queue} holds quota for {pods}, on {flavors}"
