"""The strategy `kube-scheduler`: each pod takes the node that scores best, or else preempts."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from apportion._capacity.arrays import Floats, Mask, Rows
from apportion._model.packing import Gang, Packing, PendingPods
from apportion._model.reasons import Reason
from apportion._pack import gangs
from apportion._pack.cache import NodeCache, Resident
from apportion._pack.pod_preemption import PodPreemptor
from apportion._pack.pod_set import MOST_ONE_BY_ONE, PodSetPacker
from apportion._pack.scoring.scorer import NodeScore, PluginScorer

_NODES_RANKED = 3


class Choice(Struct, frozen=True):
    """Why a pod got its node."""

    ranking: list[NodeScore]  # empty if it preempted, or was nominated
    ties: int  # the other nodes with the same score
    victims: list[Resident]


class KubeScheduler:
    """The strategy for one cluster. Its scores and candidates are made when first needed."""

    def __init__(self, cache: NodeCache) -> None:
        self._cache = cache
        self._scorer: PluginScorer | None = None
        self._preemptor: PodPreemptor | None = None

    def pack(self, owner: str, gang: Gang) -> Packing:
        """Unless the gang is partial, a failure changes nothing."""
        pod_sets = in_order(gang)
        if not (pod_sets and len(self._cache.table)):
            return gangs.pack(self._cache, owner, gang)
        if gang.partial or (len(pod_sets) == 1 and pod_sets[0].count == 1):
            return self._pack(owner, gang, pod_sets)
        with self._cache.journal.transaction() as attempt:
            if not (packing := self._pack(owner, gang, pod_sets)).unplaced:
                attempt.commit()
                return packing
        return Packing(
            (), sum(pods.count for pods in pod_sets), packing.reason, gang.strategy, packing.profile
        )

    def packer(self, owner: str, pods: PendingPods, gang: Gang) -> "PodByPodPacker":
        return PodByPodPacker(self, self._cache, owner, pods, gang)

    def _pack(self, owner: str, gang: Gang, pod_sets: list[PendingPods]) -> Packing:
        """A pod set that fails is tried again for as long as others get nodes after it."""
        before, victims = len(self._cache.reserved(owner)), []
        while True:
            failed: list[tuple[PendingPods, Reason]] = []
            may_help = False
            for pods in pod_sets:
                packer = self.packer(owner, pods, gang)
                reason = packer.reserve(partial=gang.partial)
                victims += packer.victims
                may_help |= bool(failed and packer.reserved)
                if reason:
                    failed.append((replace(pods, count=pods.count - packer.reserved), reason))
            if not may_help:
                break
            pod_sets = [pods for pods, _ in failed]
        reservations = gangs.merged(self._cache.reserved(owner)[before:])
        if not (failed or victims):
            return Packing(reservations, 0, None, gang.strategy, packer.profile)
        return Packing(
            reservations,
            sum(pods.count for pods, _ in failed),
            failed[0][1] if failed else None,
            gang.strategy,
            packer.profile,
            tuple(each.pod for each in victims if each.pod),
            tuple((each.owner, each.reservation) for each in victims if each.reservation),
        )

    @property
    def scorer(self) -> PluginScorer:
        cache, kept = self._cache, self._scorer
        if (
            kept is None
            or kept.nodes is not cache.table.nodes
            or kept.settings is not cache.settings
        ):
            kept = self._scorer = PluginScorer(cache.table, cache.pod_index, cache.settings)
            self._preemptor = None
        return kept

    @property
    def preemptor(self) -> PodPreemptor:
        """Ask for `scorer` first."""
        if self._preemptor is None or self._preemptor.bound_by_now is not self._cache.bound_by_now:
            self._preemptor = PodPreemptor(self._cache)
        return self._preemptor


def in_order(gang: Gang) -> list[PendingPods]:
    """The pod sets that have pods, the highest priority first."""
    if len(gang.pod_sets) == 1 and gang.pod_sets[0].count > 0:
        return [gang.pod_sets[0]]
    return sorted((p for p in gang.pod_sets if p.count > 0), key=lambda p: -p.template.priority)


class PodByPodPacker(PodSetPacker):
    """Reserves nodes for one pod set, a pod at a time."""

    def __init__(
        self, scheduler: KubeScheduler, cache: NodeCache, owner: str, pods: PendingPods, gang: Gang
    ) -> None:
        self._scheduler, self._scorer = scheduler, scheduler.scorer
        self._pod = self._scorer.for_pod(pods.template)
        super().__init__(cache, owner, pods, gang, self._pod.pod.template)
        template, self.profile = pods.template, self._pod.pod.profile_name
        self._evicts = template.preempts and self._pod.pod.profile.preempts
        self._may_displace = (
            gang.preempts
            and (self._evicts or cache.reservations == "planned")
            and (cache.pod_index.has_below(template.priority) or bool(template.nominated))
        )
        self.victims: list[Resident] = []
        self.choices: dict[int, Choice] | None = None  # if set, gets each node's first choice

    @property
    def weights(self) -> dict[str, int]:
        return self._pod.pod.profile.weights

    def may_fit(self, count: int) -> bool:
        return self._may_displace or self.pods.count == 1 or super().may_fit(count)

    def _reserve_among(self, rows: Rows, count: int) -> None:
        among: Mask | None = None
        if not isinstance(rows, slice):
            among = np.zeros(len(self.table), np.bool_)
            among[rows] = True
        goal = self.reserved + count
        while self.reserved < goal:
            allowed = self.filters.allowed() if self.filters else None
            if among is not None:
                allowed = among if allowed is None else allowed & among
            totals = self._scorer.totals(self._pod, allowed)
            if totals.item(best := int(totals.argmax())) >= 0:
                self._take(best, totals, goal - self.reserved)
            elif not (self._may_displace and self._preempt(among)):
                return

    def _take(self, best: int, totals: Floats, left: int) -> None:
        if self.cache.own_scorer:
            fitting = np.flatnonzero(totals >= 0)
            best = fitting.item(self._best_by_own_scorer(fitting))
        nominated = self.table.row(name) if (name := self.template.nominated) else None
        if nominated and totals[nominated.index] >= 0:
            best = nominated.index
        if self.choices is not None and best not in self.choices:
            ranking = (
                []
                if nominated and best == nominated.index
                else self._scorer.ranking(self._pod, totals, _NODES_RANKED)
            )
            self.choices[best] = Choice(
                ranking, int(np.count_nonzero(totals == totals[best])) - 1, []
            )
        # So many pods that they must go in batches mostly fill their nodes anyway.
        pods = 1
        if self.pods.count > MOST_ONE_BY_ONE and not self.is_one_by_one:
            batch = max(left // len(totals), 1)
            pods = min(batch, self.capacity().item(best))
        self._reserve(best, pods)

    def _preempt(self, among: Mask | None) -> bool:
        found = self._scheduler.preemptor.choose(
            self.template, self.owner, among, evicts=self._evicts
        )
        if found is None:
            return False
        # What an earlier victim leaves over may do for this pod too.
        victims = [v for v in found.victims if not (v.pod and v.pod.key in self.cache.stopping)]
        for victim in victims:
            self.cache.evict(victim)
        self.victims += victims
        if any(each.pod for each in found.victims):
            node = self.table.nodes[found.index].name
            self.cache.journal.put(self.cache.nominated, (self.owner, node), None)
        if self.choices is not None:
            earlier = self.choices.get(found.index, Choice([], 0, []))
            self.choices[found.index] = Choice(
                earlier.ranking, earlier.ties, earlier.victims + victims
            )
        self.reset_filters()
        self._reserve(found.index, 1)
        return True

    def _reserve(self, index: int, count: int) -> None:
        self.reserve_on(index, count)
        if self.reserved == count and self.template.affinity:
            self.reset_filters()  # the first pod may go anywhere, and the others must follow it
