"""The document of `defrag`."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct, field

from apportion._files.schema import Raw
from apportion._manifests.disruption.pods import RunningPods
from apportion._model.outcome import Outcome, node_name
from apportion._report.defrag_steps import node_steps, policy_steps
from apportion._report.undecided import UndecidedEntry, undecided_entries
from apportion._upkeep.defrag.answer import NodeAnswer, Obstacle
from apportion._upkeep.defrag.members import MemberAnswer

_HOUR = 3600


class MoveEntry(Struct, rename="camel", frozen=True, omit_defaults=True):
    pod: str | None  # None for a replica of a member whose Pods the input lacks
    source: str = field(name="from")
    target: str = field(name="to")
    work: str
    gpu_hours: float = 0  # that it loses, with the Pods that restart on its account


class ObstacleEntry(Struct, frozen=True):
    object: str
    on: str
    reason: str
    message: str


class Nearest(Struct, frozen=True):
    reached: int  # of `wanted`
    moves: int


class MemberEntry(Struct, frozen=True):
    before: float  # the used fraction
    after: float


class DefragReport(Struct, rename="camel", kw_only=True):
    version: int = 1
    goal: Literal["free-nodes", "start", "balance"]
    subject: str  # the kind of node, the key of the work, or the resource
    wanted: int  # nodes, waiting pods or members
    met: bool
    impossible: bool = False  # proven to be
    max_moves: int | None = None
    moves: list[MoveEntry]
    weight: Literal["moves", "gpu-hours"] = "moves"
    cost: float  # in that unit, as is `bound`
    bound: float | None
    gpu_hours_lost: float = 0
    freed: list[str] = []
    restarted: list[str] = []  # the Pods that start again on their own nodes
    also_started: list[str] = []
    members: dict[str, MemberEntry] = {}
    policies: list[Raw] = []
    nearest: Nearest | None = None
    obstacles: list[ObstacleEntry]
    steps: list[str]
    undecided: dict[str, UndecidedEntry]
    warnings: list[str]

    @property
    def is_guess(self) -> bool:
        """Whether the work that is to start is undecided."""
        return self.goal == "start" and self.subject in self.undecided


def node_report(
    goal: Literal["free-nodes", "start"],
    subject: str,
    answer: NodeAnswer,
    outcome: Outcome,
    context: str,
    *,
    weighs_work: bool,
) -> DefragReport:
    """Moves that do not reach the goal are only counted, so that nobody makes them by mistake."""
    made = answer.moves if answer.met else []
    moves = [
        MoveEntry(
            pod.key,
            node_name(move.cluster, pod.pod.node),
            node_name(move.cluster, move.target),
            pod.work,
            _hours(move.gpu_seconds) if pod is move.pods[0] else 0,
        )
        for move in made
        for pod in move.pods
    ]
    cost, bound = (answer.cost, answer.bound) if answer.met else (0, None)
    nearest = Nearest(answer.reached, sum(len(move.pods) for move in answer.moves))
    freed = answer.freed if answer.met else []
    return DefragReport(
        goal=goal,
        subject=subject,
        wanted=answer.wanted,
        met=answer.met,
        impossible=answer.is_impossible and not answer.met,
        moves=moves,
        weight="gpu-hours" if weighs_work else "moves",
        cost=_hours(cost) if weighs_work else cost,
        bound=_hours(bound) if weighs_work and bound else bound,
        gpu_hours_lost=_hours(sum(move.gpu_seconds for move in made)),
        freed=[node_name(*each) for each in freed],
        restarted=sorted({pod.key for move in made for pod in move.restarted}),
        also_started=answer.started,
        nearest=None if answer.met else nearest,
        obstacles=_obstacles(answer.obstacles),
        steps=node_steps(made, freed, context),
        undecided=undecided_entries(outcome.undecided),
        warnings=[str(each) for each in outcome.warnings],
    )


def member_report(
    resource: str, answer: MemberAnswer, running: RunningPods, outcome: Outcome, context: str
) -> DefragReport:
    """A member that scales down deletes its newest Pods first."""
    found, moves = answer.balance, []
    oldest_first: dict[tuple[str, str], list[str]] = {}
    for pod in sorted(running, key=lambda each: -running.age(each)):
        oldest_first.setdefault((pod.work, pod.cluster), []).append(pod.key)
    for move in found.moves:
        pods = oldest_first.get((move.work, move.source), [])
        for _ in range(move.replicas):
            moves.append(
                MoveEntry(pods.pop() if pods else None, move.source, move.target, move.work)
            )
    return DefragReport(
        goal="balance",
        subject=resource,
        wanted=len(found.before),
        met=not found.uneven,
        moves=moves,
        cost=len(moves),
        bound=found.bound,
        members={
            name: MemberEntry(round(before, 4), round(found.after[name], 4))
            for name, before in found.before.items()
        },
        policies=[
            {name: each.edited.raw[name] for name in ("apiVersion", "kind")}
            | {"metadata": {"name": each.edited.name, "namespace": each.edited.namespace}}
            | {"spec": each.edited.raw["spec"]}
            for each in answer.edits
        ],
        obstacles=_obstacles(answer.obstacles),
        steps=policy_steps(answer.edits, context),
        undecided=undecided_entries(outcome.undecided),
        warnings=[str(each) for each in outcome.warnings],
    )


def _hours(seconds: float) -> float:
    return round(seconds / _HOUR, 2)


def _obstacles(obstacles: Sequence[Obstacle]) -> list[ObstacleEntry]:
    return [
        ObstacleEntry(each.key, each.node, each.reason.to_dict()["reason"], str(each.reason))
        for each in obstacles
    ]
