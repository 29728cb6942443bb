"""How many replicas each chosen cluster gets."""

from apportion._model.clusters import Binding
from apportion._place.filters import Screen, is_workload
from apportion._place.ranking import Ranking
from apportion._place.reasons import ShortOfRoom
from apportion._place.webster import apportion, prefers_last_name

Shares = dict[int, int]  # replicas by row


def divide(
    binding: Binding, ranking: Ranking, rows: list[int], screen: Screen
) -> Shares | ShortOfRoom:
    if not is_workload(binding):
        return dict.fromkeys(rows, 0)
    if ranking.tiers is None:
        shares = _divide(binding, binding.replicas, ranking, rows, screen)
    else:
        shares = _overflow(binding, ranking, rows, screen)
    if shares is None:
        return ShortOfRoom(binding.replicas, sum(map(ranking.available, rows)), len(rows))
    return shares


def _overflow(binding: Binding, ranking: Ranking, rows: list[int], screen: Screen) -> Shares | None:
    """Each tier takes all that it can before the next gets any."""
    tiers: dict[int, list[int]] = {}
    for row in rows:
        tiers.setdefault(ranking.tier(row), []).append(row)
    shares: Shares = {}
    remaining = binding.replicas
    for _, members in sorted(tiers.items()):
        replicas = min(remaining, sum(map(ranking.available, members)))
        shares |= _divide(binding, replicas, ranking, members, screen) or {}
        remaining -= replicas
    return None if remaining else shares


def _divide(
    binding: Binding, replicas: int, ranking: Ranking, rows: list[int], screen: Screen
) -> Shares | None:
    division = binding.placement.division
    if not replicas:
        return {}
    if division == "duplicated":
        return dict.fromkeys(rows, replicas)
    if division == "static":
        by_row = screen.weights
        weights = {row: by_row[row] for row in rows if by_row[row]} or dict.fromkeys(rows, 1)
        return apportion(replicas, weights, prefers_last_name(binding.uid))
    if binding.fresh:
        return _by_weight(binding, replicas, {row: ranking.available(row) for row in rows}, {})
    kept = {row: count for row, count in ranking.previous.items() if count and row in rows}
    missing = replicas - sum(kept.values())
    if missing <= 0:
        return _by_weight(binding, replicas, kept, {}) if missing else kept
    return _by_weight(binding, missing, {row: ranking.room[row] for row in rows}, kept)


def _by_weight(binding: Binding, replicas: int, weights: Shares, kept: Shares) -> Shares | None:
    """Add replicas to those that are kept. No cluster can take more than its weight."""
    if sum(weights.values()) < replicas:
        return None
    if binding.placement.division == "aggregated":
        weights = _fewest(replicas, weights, kept)
    shares = apportion(replicas, weights, prefers_last_name(binding.uid))
    for row, count in kept.items():
        shares[row] = shares.get(row, 0) + count
    return shares


def _fewest(replicas: int, weights: Shares, kept: Shares) -> Shares:
    """The heaviest clusters that suffice, those that keep replicas first."""
    rows = sorted(weights, key=weights.__getitem__, reverse=True)
    if kept:
        rows.sort(key=kept.__contains__, reverse=True)
    chosen: Shares = {}
    for row in rows:
        chosen[row] = weights[row]
        if (replicas := replicas - weights[row]) <= 0:
            break
    return chosen
