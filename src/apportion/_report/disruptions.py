"""Work whose Pods or members are taken away, in the form that every command shares."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct, field

from apportion._model.disruptions import DRAIN_OUTCOMES, Disrupted, DrainOutcome
from apportion._model.outcome import Outcome, node_name
from apportion._model.undecided import Undecided
from apportion._report.terminal import listed, with_count

_PLACES = 4


class DisruptedEntry(Struct, rename="camel", frozen=True):
    """An entry of a drain's `work`, and of a plan's `disrupted`."""

    outcome: DrainOutcome
    reason: str = ""  # none if it moves
    message: str = ""
    undecided: bool = False
    pods: tuple[str, ...] = ()  # those that stop, or that a budget keeps
    source: dict[str, int] = field(default_factory=dict, name="from")
    to: dict[str, int] = {}
    requeued: bool = False
    gpu_hours_lost: float = 0
    notes: tuple[str, ...] = ()

    @property
    def word(self) -> str:
        return "undecided" if self.undecided else self.outcome


def disrupted_entries(outcome: Outcome) -> dict[str, DisruptedEntry]:
    return entries_of(outcome.disrupted, outcome.undecided)


def entries_of(
    work: Mapping[str, Disrupted], undecided: Mapping[str, Undecided]
) -> dict[str, DisruptedEntry]:
    return {key: _entry(each, undecided.get(key)) for key, each in work.items()}


def worst_first(entries: Mapping[str, DisruptedEntry]) -> list[tuple[str, DisruptedEntry]]:
    return sorted(
        entries.items(),
        key=lambda each: (DRAIN_OUTCOMES.index(each[1].outcome), -each[1].gpu_hours_lost),
    )


def in_hours(seconds: float) -> float:
    return round(seconds / 3600, 2)


def _entry(work: Disrupted, undecided: Undecided | None) -> DisruptedEntry:
    disruption = work.disruption
    pods = sorted((*disruption.stopped, *disruption.blocked), key=lambda pod: pod.key)
    source = Counter(node_name(pod.cluster, pod.node) for pod in pods)
    source.update(disruption.planned)
    source.update({name: disruption.clusters.get(name, 0) for name in disruption.members})
    if undecided:
        tag, message = str(undecided.causes[0].cause), f"cannot tell: {undecided}"
    elif work.reason:
        tag, message = work.reason.to_dict()["reason"], str(work.reason)
    else:
        tag, message = "", _where(work)
    return DisruptedEntry(
        work.outcome,
        tag,
        message,
        undecided is not None,
        tuple(pod.key for pod in pods if pod.key),
        dict(sorted(source.items())),
        dict(work.to),
        disruption.requeued,
        in_hours(disruption.gpu_seconds),
        disruption.notes,
    )


def _where(work: Disrupted) -> str:
    if not work.to:
        is_copied = work.disruption.members
        return "its other copies go on, with no new one" if is_copied else "it needs no new pod"
    places = listed([with_count(*each) for each in work.to.items()], _PLACES)
    return f"it {'wins quota again and ' * work.disruption.requeued}goes to {places}"
