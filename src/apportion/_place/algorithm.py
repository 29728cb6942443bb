"""One binding through the four steps: filter, rank, select, divide."""

from collections import Counter
from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from apportion._model.clusters import Binding, ClusterAffinity, ScheduleResult
from apportion._model.frozen import FrozenMap
from apportion._model.selectors import untolerated
from apportion._place.assignment import divide
from apportion._place.estimator import Estimates
from apportion._place.filters import Filters, Screen
from apportion._place.ranking import Ranking, rank
from apportion._place.reasons import NoClusterFits, NoClusters, ShortOfRoom, Unplaced
from apportion._place.selection import select

_ANYWHERE = (ClusterAffinity(),)


class Attempt(Struct, gc=False):
    """The result for one affinity group, with the workings that `explain` shows."""

    affinity: str
    screen: Screen
    ranking: Ranking
    selected: list[int]
    result: ScheduleResult | Unplaced


def attempt_groups(
    binding: Binding, without: Collection[str], filters: Filters, estimates: Estimates
) -> list[Attempt]:
    """Try the affinity groups in order, from the one in use, until one succeeds."""
    groups = binding.placement.affinities or _ANYWHERE
    if binding.observed_affinity and not binding.fresh:
        names = [group.name for group in groups]
        if binding.observed_affinity in names:
            groups = groups[names.index(binding.observed_affinity) :]
    attempts = []
    for group in groups:
        screen = filters.screen(binding, group)
        attempts.append(_attempt(binding, without, group.name, screen, estimates))
        if isinstance(attempts[-1].result, ScheduleResult):
            break
    return attempts


def outcome(attempts: list[Attempt]) -> ScheduleResult | Unplaced:
    """The division, or else the first group's trouble, which is the one that Karmada reports."""
    first, last = attempts[0].result, attempts[-1].result
    if isinstance(last, ScheduleResult) or not attempts[0].affinity:
        return last
    return replace(first, affinities=tuple(attempt.affinity for attempt in attempts))


def _attempt(
    binding: Binding, without: Collection[str], affinity: str, screen: Screen, estimates: Estimates
) -> Attempt:
    filters = screen.filters
    ranking = rank(binding, screen.candidates(binding, without), screen, estimates)
    if not ranking.room:
        return Attempt(affinity, screen, ranking, [], _ruled_out(binding, without, screen))
    selected = select(binding, ranking, filters.regions)
    if isinstance(selected, Unplaced):
        reason = _with_limit(selected, binding, ranking, ranking.room, filters, estimates)
        return Attempt(affinity, screen, ranking, [], reason)
    shares = divide(binding, ranking, selected, screen)
    if isinstance(shares, Unplaced):
        reason = _with_limit(shares, binding, ranking, selected, filters, estimates)
        return Attempt(affinity, screen, ranking, selected, reason)
    names = filters.names
    clusters = FrozenMap({names[row]: shares[row] for row in sorted(shares)})
    return Attempt(affinity, screen, ranking, selected, ScheduleResult(clusters, affinity))


def _ruled_out(binding: Binding, without: Collection[str], screen: Screen) -> Unplaced:
    verdicts = screen.verdicts(binding, without)
    if not verdicts:
        return NoClusters()
    tainted = (screen.filters.clusters[row] for row, why in verdicts.items() if why == "taint")
    taints = (untolerated(cluster.taints, binding.placement.tolerations) for cluster in tainted)
    return NoClusterFits(dict(Counter(verdicts.values())), next(taints, None))


def _with_limit(
    reason: Unplaced,
    binding: Binding,
    ranking: Ranking,
    rows: Collection[int],
    filters: Filters,
    estimates: Estimates,
) -> Unplaced:
    if not isinstance(reason, ShortOfRoom):
        return reason
    by_summary = estimates.summaries(binding.requirements)
    row = max(rows, key=lambda row: (ranking.available(row), by_summary[row]))
    limit = estimates.limit(binding.requirements, row, ranking.room[row])
    return replace(reason, roomiest=filters.names[row], limit=limit)
