"""Which of the ranked clusters a spread constraint keeps."""

from collections.abc import Sequence

from apportion._model.clusters import Binding, Placement, SpreadConstraint
from apportion._place import reasons
from apportion._place.ranking import Ranking
from apportion._place.reasons import FitError
from apportion._place.regions import select_by_region

_NO_CLUSTER_CONSTRAINT = SpreadConstraint("cluster", 0, 0)


def ignores_spread(placement: Placement) -> bool:
    return placement.division == "static" and bool(placement.weights)


def select_clusters(
    binding: Binding, ranking: Ranking, regions: Sequence[str]
) -> list[int] | FitError:
    """The chosen rows, in the order picked, which later breaks Aggregated's ties."""
    placement = binding.placement
    if not placement.spread or ignores_spread(placement):
        return list(ranking.estimates)
    by_field = {constraint.field: constraint for constraint in placement.spread}
    if "region" in by_field:
        clusters = by_field.get("cluster", _NO_CLUSTER_CONSTRAINT)
        return select_by_region(binding, ranking, regions, by_field["region"], clusters)
    if "cluster" in by_field:
        return _select_by_cluster(binding, ranking, by_field["cluster"])
    return reasons.UnsupportedSpread()


def _select_by_cluster(
    binding: Binding, ranking: Ranking, bounds: SpreadConstraint
) -> list[int] | FitError:
    rows = list(ranking.estimates)
    if len(rows) < bounds.min_groups:
        return reasons.TooFewGroups("cluster", bounds.min_groups, len(rows))
    if not bounds.max_groups:
        return reasons.NoGroupsAllowed("cluster")
    picked, others = rows[: bounds.max_groups], rows[bounds.max_groups :]
    if binding.placement.division == "duplicated":
        return picked
    available = ranking.available
    short = binding.replicas - ranking.total(picked)
    # Rank favours the clusters that the work is on. Swap them, last first, for larger ones.
    for at in reversed(range(len(picked)) if others else ()):
        if short <= 0:
            break
        best = max(others, key=available)
        if (gain := available(best) - available(picked[at])) > 0:
            others[others.index(best)], picked[at] = picked[at], best
            short -= gain
    if short > 0:
        return reasons.NoSpreadFits(binding.replicas, binding.replicas - short, len(picked))
    return picked
