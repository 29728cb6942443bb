"""Placing a workload's pod sets in the topologies of the flavors that they were given."""

from typing import NamedTuple

from msgspec.structs import replace

from apportion._admit.requests import Counts, Option, Order
from apportion._admit.topology.flavor import Claim, Floor, Grid, claims_of
from apportion._model.workloads import Assignment, Domains


class Misfit(NamedTuple):
    pod_set: int
    flavors: tuple[str, ...]  # its flavors that have a topology, of which there must be one
    most: int = 0  # pods that would fit


class Layout:
    __slots__ = ("claims", "domains", "grids")

    def __init__(self) -> None:
        self.domains: dict[int, Domains] = {}  # by pod set
        self.claims: list[Claim] = []
        self.grids: list[Grid] = []  # one for each claim

    def still_holds(self) -> bool:
        return all(map(Grid.still_holds, self.grids, self.claims))

    def applied_to(self, assignments: tuple[Assignment, ...]) -> tuple[Assignment, ...]:
        return tuple(replace(a, domains=self.domains.get(at)) for at, a in enumerate(assignments))


def place(
    floor: Floor, order: Order, counts: Counts, choice: tuple[Option, ...], *, bare: bool = False
) -> Layout | Misfit:
    """With `bare`, as if no admitted work were on the nodes."""
    turns = []
    for at in order.placed:
        if counts[at]:
            options = {o.flavor.name: o for o in order.chosen_for(at, choice) if o.levels}
            if len(options) != 1:
                return Misfit(at, tuple(sorted(options)))
            ((name, option),) = options.items()
            turns.append((name, at, floor.grid(option.flavor, option.levels)))
    layout = Layout()
    for name, at, grid in sorted(turns):
        for claim in layout.claims:
            grid.count_claim(claim, 1, bare=bare)
        domains = grid.place(order.pod_sets[at], counts[at], bare=bare)
        for claim in layout.claims:
            grid.count_claim(claim, -1, bare=bare)
        if isinstance(domains, int):
            return Misfit(at, (name,), domains)
        claims = claims_of(name, order.pod_sets[at], domains)
        layout.domains[at] = domains
        layout.claims += claims
        layout.grids += [grid] * len(claims)
    return layout
