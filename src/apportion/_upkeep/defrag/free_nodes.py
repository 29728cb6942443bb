"""The goal of freeing whole nodes."""

import numpy as np
from msgspec.structs import replace

from apportion._capacity.arrays import Mask
from apportion._model.nodes import Node, is_in_service
from apportion._model.selectors import Selector
from apportion._upkeep.defrag.answer import NodeAnswer, Obstacle, name_of, obstacles_on, pod_moves
from apportion._upkeep.defrag.bound import PodsByNode, Relaxation
from apportion._upkeep.defrag.layout import Layout
from apportion._upkeep.defrag.problem import Problem
from apportion._upkeep.defrag.reasons import NoRoomElsewhere
from apportion._upkeep.defrag.search import Found, fewest_moves

_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


def counted_nodes(layout: Layout, selector: Selector | None, member: str | None) -> Mask:
    """The nodes that new work could use once free. Without a selector, those with GPUs if any."""
    nodes = layout.nodes.nodes
    counted = np.array(
        [
            member in (None, cluster)
            and is_in_service(node)
            and (selector.matches(node.labels) if selector else not _is_control_plane(node))
            for cluster, node in nodes
        ],
        np.bool_,
    )
    with_gpus = counted & [has_gpus(node) for _, node in nodes]
    return with_gpus if selector is None and with_gpus.any() else counted


def has_gpus(node: Node) -> bool:
    return any(amount and name.endswith("/gpu") for name, amount in node.offered.items())


def _is_control_plane(node: Node) -> bool:
    return any(taint.key == _CONTROL_PLANE for taint in node.taints)


def free_nodes(layout: Layout, counted: Mask, wanted: int) -> NodeAnswer:
    problem = layout.problem(counted, wanted)
    relaxation = Relaxation(problem, PodsByNode(problem))
    if is_impossible := relaxation.bound(wanted) is None:
        problem = replace(problem, wanted=relaxation.most_freed())
    found = fewest_moves(layout.nodes, problem, relaxation)
    freed, bound = sorted(found.answer.freed), found.bound
    if len(freed) < problem.wanted:
        is_impossible |= bound is None
        bound = relaxation.bound(len(freed))
    answer = NodeAnswer(
        len(freed) == wanted,
        pod_moves(layout, found.moves),
        found.answer.cost(),
        bound,
        len(freed),
        wanted,
        is_impossible and not layout.has_doubts,
        [(cluster, node.name) for cluster, node in (layout.nodes.nodes[n] for n in freed)],
    )
    if not answer.met:
        answer.obstacles = _without_room(layout, problem, found, wanted - len(freed))
        answer.obstacles += obstacles_on(layout, np.flatnonzero(counted).tolist())
    return answer


def _without_room(layout: Layout, problem: Problem, found: Found, count: int) -> list[Obstacle]:
    """The Pods of the nodes that would be the cheapest to free next."""
    left = set(np.flatnonzero(problem.candidates).tolist()) - found.answer.freed
    return [
        Obstacle(pod.key, name_of(layout, node), NoRoomElsewhere())
        for node in sorted(left, key=lambda node: (problem.cost_to_free[node], node))[:count]
        for each in problem.residents[node]
        for pod, source in zip(layout.evictions[each].pods, each.sources, strict=True)
        if source == node
    ]
