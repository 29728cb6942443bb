"""Assigning domains to all of a workload's pod sets, in the topologies of their flavors."""

from typing import NamedTuple

from msgspec import Struct

from apportion._admit.requests import Counts, FlavorCandidates, FlavorChoice
from apportion._admit.topology.flavor import TopologyCache, TopologyFlavor, TopologyUsage, usage_of
from apportion._model.workloads import TopologyAssignment


class TopologyFailure(NamedTuple):
    pod_set: int
    flavors: tuple[str, ...]  # its flavors that have a topology; there must be exactly one
    max_pods: int = 0  # that would fit


class TopologyFit(Struct):
    domains: dict[int, TopologyAssignment] = {}  # by pod set
    usage: TopologyUsage = ()
    flavors: list[TopologyFlavor] = []  # one for each item of `usage`

    def still_fits(self) -> bool:
        return all(map(TopologyFlavor.fits, self.flavors, self.usage))


def assign_topology(
    cache: TopologyCache,
    candidates: FlavorCandidates,
    counts: Counts,
    flavors: FlavorChoice,
    simulate_empty: bool,
) -> TopologyFit | TopologyFailure:
    """With `simulate_empty`, the result is as if no admitted workload were on the nodes."""
    pod_sets = []
    for at in candidates.in_topology:
        if counts[at]:
            options = {o.flavor.name: o for o in candidates.flavors_of(at, flavors) if o.levels}
            if len(options) != 1:
                return TopologyFailure(at, tuple(sorted(options)))
            ((name, option),) = options.items()
            pod_sets.append((name, at, cache.flavor(option.flavor, option.levels)))
    fit = TopologyFit()
    for name, at, flavor in sorted(pod_sets):
        for earlier in fit.usage:
            flavor.add_usage(earlier, 1, simulate_empty)
        domains = flavor.assign(candidates.pod_sets[at], counts[at], simulate_empty)
        for earlier in fit.usage:
            flavor.add_usage(earlier, -1, simulate_empty)
        if isinstance(domains, int):
            return TopologyFailure(at, (name,), domains)
        usage = usage_of(name, candidates.pod_sets[at], domains)
        fit.domains[at] = domains
        fit.usage += usage
        fit.flavors += [flavor] * len(usage)
    return fit
