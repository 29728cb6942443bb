"""What keeps requeued victims from being preempted for ever.

An episode lasts from an eviction until work arrives in, or leaves, the cohort tree. Within one,
nobody evicts the same workload twice or evicts its own displacer, and nobody is evicted more than
a few times. That bounds its evictions. A victim that would have struck back stays barred from
that rival for as long as the rival runs, so that later episodes do not swap the two again.
"""

from collections.abc import Iterable

from apportion._admit.cache.cluster_queue import Tree
from apportion._admit.cache.workload import Entry, Holding
from apportion._model.journal import Journal

MOST_EVICTIONS = 8


def spares(tree: Tree, preemptor: Entry, holding: Holding) -> bool:
    """Whether evicting this work would go on with a loop."""
    victim = holding.entry
    if holding.evicting:
        return False
    if _is_recent(victim, tree) and (
        preemptor.workload.key in victim.displacers or len(victim.displacers) >= MOST_EVICTIONS
    ):
        return True
    if _is_recent(preemptor, tree) and victim.workload.key in preemptor.displacers:
        return True
    rivals = preemptor.rivals
    return rivals is not None and rivals[0] is tree and _stint(holding) in rivals[1]


def note_eviction(journal: Journal, tree: Tree, preemptor: Entry, victim: Entry) -> None:
    earlier = victim.displacers if _is_recent(victim, tree) else ()
    journal.assign(victim, "displacers", (*earlier, preemptor.workload.key))
    note_release(journal, tree, victim)


def note_release(journal: Journal, tree: Tree, victim: Entry) -> None:
    """Stopping takes time in a live cluster, so an eviction counts from when it is over."""
    if tree.episode is None:
        journal.assign(tree, "episode", object())
    journal.assign(victim, "episode", tree.episode)


def note_spared(journal: Journal, tree: Tree, preemptor: Entry, spared: Iterable[Holding]) -> None:
    rivals = {_stint(each) for each in spared if each.entry.workload.key in preemptor.displacers}
    if rivals:
        journal.assign(preemptor, "rivals", (tree, frozenset(rivals)))


def _is_recent(entry: Entry, tree: Tree) -> bool:
    return entry.episode is tree.episode is not None


def _stint(holding: Holding) -> tuple[str, float]:
    return holding.entry.workload.key, holding.admission.reserved_at
