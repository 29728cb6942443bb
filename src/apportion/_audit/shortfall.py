"""Which demands cannot all be met from the supplies that they share."""

from collections import defaultdict, deque
from collections.abc import Mapping

Supply = frozenset[str]  # named by the demands that may draw on it


def unmet_groups(demands: Mapping[str, int], supplies: Mapping[Supply, int]) -> list[set[str]]:
    """The groups of demands that ask for more than all of their supplies hold.

    A maximum flow gives each demand all that it can. One that is still short competes with those
    that draw on its supplies, and with those that draw on theirs.
    """
    flow = _Flow(demands, supplies)
    groups: list[set[str]] = []
    for name in sorted(demands):
        while flow.wanted[name] and flow.augment(name):
            pass
    for name in sorted(demands):
        if flow.wanted[name]:
            group = set(flow.search(name)[0])
            groups = [
                *(each for each in groups if each.isdisjoint(group)),
                group.union(*(each for each in groups if not each.isdisjoint(group))),
            ]
    return groups


_Paths = dict[
    str, tuple[str, Supply] | None
]  # each demand, with who would take which of its shares


class _Flow:
    def __init__(self, demands: Mapping[str, int], supplies: Mapping[Supply, int]) -> None:
        self.wanted, self._free = dict(demands), dict(supplies)
        self._drawn: dict[Supply, dict[str, int]] = {
            supply: defaultdict(int) for supply in supplies
        }
        self._usable = {name: [each for each in supplies if name in each] for name in demands}

    def search(self, start: str) -> tuple[_Paths, tuple[str, Supply] | None]:
        """The demands that could give way to one, and the first of them with a free supply."""
        paths: _Paths = {start: None}
        pending = deque([start])
        while pending:
            name = pending.popleft()
            for supply in self._usable[name]:
                if self._free[supply]:
                    return paths, (name, supply)
                for other, amount in self._drawn[supply].items():
                    if amount and other not in paths:
                        paths[other] = name, supply
                        pending.append(other)
        return paths, None

    def augment(self, start: str) -> bool:
        paths, end = self.search(start)
        if end is None:
            return False
        name, last = end
        handovers = []
        while step := paths[name]:
            handovers.append((name, *step))
            name = step[0]
        given = (self._drawn[supply][giver] for giver, _, supply in handovers)
        amount = min(self.wanted[start], self._free[last], *given)
        self.wanted[start] -= amount
        self._free[last] -= amount
        self._drawn[last][end[0]] += amount
        for giver, taker, supply in handovers:
            self._drawn[supply][giver] -= amount
            self._drawn[supply][taker] += amount
        return True
