"""The work that competes with undecided work for room in member clusters."""

from collections import Counter, defaultdict
from math import inf

from apportion._analysis.undecided.entries import PlanEntries, cause_of
from apportion._analysis.undecided.findings import PLACE, Findings
from apportion._model.clusters import Binding
from apportion._model.quantities import PODS


def spread_through_clusters(entries: PlanEntries, found: Findings) -> None:
    """Only work that is divided by available replicas looks at what others have taken."""
    rivals = [key for key in found.undecided if found.is_undecided_by(key, PLACE)]
    rivals = [key for key in rivals if key in entries.work and entries.work[key].binding]
    if not rivals:
        return
    free = _free(entries)
    wanted: dict[str, float] = defaultdict(float)  # by the rivals so far that have no clusters
    taker = holder = ""
    unsized: dict[str, str] = {}  # by cluster
    is_rival = set(rivals).__contains__
    order = sorted(
        {*rivals, *entries.open_bindings}, key=lambda k: (entries.rank(k), not is_rival(k), k)
    )
    for key in order:
        entry, binding = entries.open_bindings.get(key), entries.work[key].binding
        assert binding is not None
        clusters = entry.division.clusters if entry and entry.division else {}
        if is_rival(key):
            if key in found.unsized:
                unsized = dict.fromkeys(clusters or entries.clusters, key) | unsized
            elif clusters:
                holder = holder or key
            elif entry or not binding.skip_reason:
                taker = taker or key
                for name, amount in _requests(binding).items():
                    wanted[name] += amount * binding.replicas
        elif entry and binding.replicas and binding.placement.division in ("dynamic", "aggregated"):
            rival = next((unsized[name] for name in clusters if name in unsized), "")
            if not clusters:
                rival = holder if cause_of(entry.reason).endswith("short-of-room") else ""
            elif any(
                wanted[name] > max(sum(free[each].get(name, inf) for each in clusters), 0)
                for name in _requests(binding)
            ):
                rival = rival or taker
            if rival:
                found.add_competitor(key, found.through(rival, PLACE), PLACE)


def _requests(binding: Binding) -> dict[str, int]:
    return {PODS: 1, **(binding.requirements.requests if binding.requirements else {})}


def _free(entries: PlanEntries) -> dict[str, Counter[str]]:
    """What each cluster's summary has left once the plan's placements are made."""
    free: dict[str, Counter[str]] = defaultdict(Counter)
    for name, cluster in entries.clusters.items():
        free[name].update(cluster.allocatable or {})
        free[name].subtract(cluster.used)
    for entry in entries.open_bindings.values():
        for name, count in entry.division.clusters.items() if entry.division else ():
            added = max(count - entry.binding.previous.get(name, 0), 0)
            free[name].subtract({r: n * added for r, n in _requests(entry.binding).items()})
    return free
