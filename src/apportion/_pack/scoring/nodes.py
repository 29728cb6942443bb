"""The plugins that read only the Node: TaintToleration, NodeAffinity and ImageLocality.

Each gives a value for every node, or None if all would have 0.
"""

from collections.abc import Mapping

import numpy as np

from apportion._capacity import NodeTable
from apportion._capacity.arrays import Ints
from apportion._model.kube_scheduler import Image
from apportion._model.selectors import NodeClaim, NodeTerm, Taint, Toleration

_SMALL_IMAGE, _LARGE_IMAGE = 23 << 20, 1000 << 20


def untolerated_taints(table: NodeTable, tolerations: tuple[Toleration, ...]) -> Ints | None:
    """How many `PreferNoSchedule` taints of each node the pod does not tolerate."""
    taints = table.masks.taints

    def is_disliked(taint: Taint) -> bool:
        is_soft = taint.effect == "PreferNoSchedule"
        return is_soft and not any(each.tolerates(taint) for each in tolerations)

    counts = [sum(map(is_disliked, of_node)) for of_node in taints.code_of]
    return np.array(counts, np.int64)[taints.codes] if any(counts) else None


def matched_weights(table: NodeTable, terms: tuple[tuple[int, NodeTerm], ...]) -> Ints | None:
    """The sum of the weights of the preferred terms that each node matches."""
    weights = np.zeros(len(table), np.int64)
    for weight, term in terms:
        weights += weight * table.masks.selected(NodeClaim(affinity=(term,)))
    return weights if weights.any() else None


def image_scores(
    table: NodeTable, images: tuple[str, ...], known: Mapping[str, Image]
) -> Ints | None:
    """An image counts for less the fewer nodes have it, so that pods do not crowd onto those."""
    if not (present := [known[name] for name in images if name in known]):
        return None
    sizes, most = np.zeros(len(table), np.int64), _LARGE_IMAGE * len(images)
    for image in present:
        has = table.column(dict.fromkeys(image.nodes, 1))
        sizes += has * min(int(image.size * (int(has.sum()) / len(table))), most)
    np.clip(sizes, _SMALL_IMAGE, most, out=sizes)
    return 100 * (sizes - _SMALL_IMAGE) // (most - _SMALL_IMAGE)


def out_of_highest(values: Ints) -> Ints:
    """From 0 to 100."""
    return 100 * values // max(int(values.max()), 1)
