"""What `defrag` finds."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from apportion._manifests.disruption.pods import RunningPod
from apportion._model.outcome import node_name
from apportion._model.pods import Pod
from apportion._model.reasons import Reason
from apportion._upkeep.defrag.layout import Layout
from apportion._upkeep.defrag.replay import Move


class PodMove(Struct, frozen=True):
    """The first Pod is evicted, its owner deletes the others, and all come back on one node."""

    cluster: str
    pods: Sequence[RunningPod]
    target: str
    replacements: Sequence[Pod]
    cordons: list[str]  # the other nodes that would take one of them at its turn
    budgets: list[str]  # the names of those that the eviction counts against
    restarted: Sequence[RunningPod]
    gpu_seconds: float


class Obstacle(Struct, frozen=True):
    key: str  # of a Pod, or of work
    node: str  # as `cluster/node`, if it is on one
    reason: Reason


class NodeAnswer(Struct):
    """If it is not met, the moves are those that come nearest."""

    met: bool
    moves: list[PodMove]
    cost: int  # in moves, or else in GPU seconds
    bound: int | None  # on the cost of what it reaches; None if there is no figure
    reached: int  # how many nodes are free, or how many of the waiting pods have room
    wanted: int
    is_impossible: bool = False  # it is proven that the goal cannot be met
    freed: list[tuple[str, str]] = []  # (cluster, node)
    obstacles: list[Obstacle] = []
    started: list[str] = []  # other waiting work that takes some of the room


def pod_moves(layout: Layout, moves: Iterable[Move]) -> list[PodMove]:
    nodes, found = layout.nodes.nodes, []
    for move in moves:
        eviction = layout.evictions[move.movable]
        cluster, target = nodes[move.target]
        others = sorted({*move.alternatives.nonzero()[0].tolist(), *move.movable.sources})
        cordons = [
            nodes[n][1].name for n in others if n != move.target and not nodes[n][1].unschedulable
        ]
        budgets = [each.budget.name for each in layout.running.budgets(eviction.pods[0])]
        made = [replace(each, node=target.name) for each in eviction.replacements]
        lost = layout.gpu_seconds(eviction)
        found.append(
            PodMove(
                cluster,
                eviction.pods,
                target.name,
                made,
                cordons,
                budgets,
                eviction.restarted,
                lost,
            )
        )
    return found


def obstacles_on(layout: Layout, nodes: Iterable[int]) -> list[Obstacle]:
    """What stays on some nodes. The nodes with the least of it come first."""
    found = []
    for node in sorted(
        set(nodes) & layout.staying.keys(), key=lambda n: (len(layout.staying[n]), n)
    ):
        name = name_of(layout, node)
        found += [Obstacle(key, name, why) for key, why in sorted(layout.staying[node].items())]
    return found


def name_of(layout: Layout, node: int) -> str:
    cluster, found = layout.nodes.nodes[node]
    return node_name(cluster, found.name)
