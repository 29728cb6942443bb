"""The weighted sum of the plugins' scores."""

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np
from msgspec import Struct

from apportion._capacity import NodeTable
from apportion._capacity.arrays import Exact, Floats, Ints, Mask, lru_method
from apportion._model.kube_scheduler import DYNAMIC_RESOURCES, SchedulerSettings
from apportion._model.pods import PodTemplate
from apportion._pack.filters.pod_counts import PodCounts
from apportion._pack.filters.pod_index import PodIndex
from apportion._pack.scoring import nodes, topology
from apportion._pack.scoring.profiles import ProfiledPod, profiled
from apportion._pack.scoring.resources import BALANCE, FIT, ResourceScorer, ResourceScores

_TAINTS = "TaintToleration"


class NodeScore(Struct, frozen=True):
    node: str
    total: int
    plugins: dict[str, int]  # each from 0 to 100, before its weight


class ScoredPod(Struct, frozen=True, eq=False):
    """A pod, with all that its scores are made from but for the other pods."""

    pod: ProfiledPod
    resources: ResourceScores
    taints: Ints | None
    node_affinity: Ints | None
    images: Ints | None
    spread: topology.SoftSpread | None
    has_subrequests: bool


class PluginScorer:
    """Scores for one list of nodes and one `SchedulerSettings`."""

    def __init__(self, table: NodeTable, index: PodIndex, settings: SchedulerSettings) -> None:
        self.nodes, self.settings = table.nodes, settings
        self._table, self._index, size = table, index, len(table)
        self._resources, self._counts = ResourceScorer(table, index), PodCounts(table, index)
        self.for_pod = lru_method(self._for_pod, 4 * size)
        cached = lru_cache(256)
        self._taints = cached(partial(nodes.untolerated_taints, table))
        self._node_affinity = cached(partial(nodes.matched_weights, table))
        self._images = cached(partial(nodes.image_scores, table, known=settings.images))

    def totals(self, pod: ScoredPod, allowed: Mask | None) -> Floats:
        """Each node's score, or -inf where the pod does not fit or is not allowed. Read only.

        A plugin that scores all nodes alike may be left out.
        """
        totals = self._resources.totals(pod.resources)
        if allowed is not None:
            totals = np.where(allowed, totals, -np.inf)
        terms = topology.affinity_terms(pod.pod, self._index, self._counts)
        by_node = pod.taints is None and pod.node_affinity is None and pod.images is None
        if by_node and not (terms or pod.spread or pod.has_subrequests):
            return totals
        rows = (totals >= 0).nonzero()[0]
        if len(rows) > 1:
            totals, weights = totals.copy(), pod.pod.profile.weights
            others = self._others(pod, terms, rows)
            totals[rows] += sum(weights.get(name, 0) * scores for name, scores in others)
        return totals

    def ranking(self, pod: ScoredPod, totals: Floats, most: int) -> list[NodeScore]:
        """The best nodes by `totals`, with each plugin's score."""
        rows, weights = np.flatnonzero(totals >= 0), pod.pod.profile.weights
        terms = topology.affinity_terms(pod.pod, self._index, self._counts)
        others = dict(self._others(pod, terms, rows))
        ranking = []
        for at in np.argsort(-totals[rows], kind="stable")[:most].tolist():
            index = rows.item(at)
            found = dict(zip((FIT, BALANCE), self._resources.at(pod.resources, index), strict=True))
            found |= {_TAINTS: 100} | {name: scores[at] for name, scores in others.items()}
            plugins = {name: int(found.get(name, 0)) for name in weights}
            total = sum(weights[name] * score for name, score in plugins.items())
            ranking.append(NodeScore(self.nodes[index].name, total, plugins))
        return ranking

    def _others(
        self, pod: ScoredPod, terms: dict[str, Ints], rows: Ints
    ) -> Iterator[tuple[str, Exact]]:
        """The scores of these feasible rows, under the plugins that do not read resources."""
        if pod.taints is not None:
            yield _TAINTS, 100 - nodes.out_of_highest(pod.taints[rows])
        if pod.node_affinity is not None:
            yield "NodeAffinity", nodes.out_of_highest(pod.node_affinity[rows])
        if terms:
            yield "InterPodAffinity", topology.affinity_scores(self._table, terms, rows)
        if pod.spread:
            yield "PodTopologySpread", pod.spread.scores(self._counts, rows)
        if pod.images is not None:
            yield "ImageLocality", pod.images[rows]
        if pod.has_subrequests:
            yield DYNAMIC_RESOURCES, nodes.out_of_highest(self._subrequest_scores(pod, rows))

    def _subrequest_scores(self, pod: ScoredPod, rows: Ints) -> Ints:
        """Higher where the pod's claims would be met by earlier subrequests."""
        usage, claims = self._table.device_usage, pod.resources.pod.resource_claims
        new = usage.unallocated(claims)
        found = (usage.allocate(self.nodes[index], new) for index in rows.tolist())
        return np.array([sum(each.preference for each in own) for own in found], np.int64)

    def _for_pod(self, template: PodTemplate) -> ScoredPod:
        pod, images = profiled(template, self.settings), self.settings.images
        requirements, preferences = pod.template.requirements, pod.template.preferences
        terms = preferences.nodes + pod.profile.added_preferences
        return ScoredPod(
            pod,
            self._resources.for_pod(requirements, preferences.padding, pod.profile),
            self._taints(requirements.claim.tolerations),
            self._node_affinity(terms) if terms else None,
            self._images(preferences.images) if images else None,
            topology.SoftSpread(self._table, pod) if preferences.spread else None,
            DYNAMIC_RESOURCES in pod.profile.weights,
        )
