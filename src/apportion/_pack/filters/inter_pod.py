"""What other pods allow a pod: host ports, required affinity and anti-affinity, and spread.

The rules are kube-scheduler's. A topology domain is the nodes with one value of a label.
"""

from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np

from apportion._capacity import NodeTable
from apportion._capacity.arrays import MOST_PODS, Ints, Mask
from apportion._model.pods import PodTemplate, PodTerm, TopologySpread
from apportion._pack.cache import Ledger

Rule = Literal["host-port", "pod-affinity", "pod-anti-affinity", "topology-spread"]


class _Domains:
    """A count of pods in each domain of one label. Nodes without the label are in none."""

    def __init__(self, table: NodeTable, key: str) -> None:
        column = table.masks.label(key)
        self.key = key
        self.codes = column.codes
        self.labelled: Mask = column.codes != column.code_of.get(None, -1)
        self.pods = np.zeros(len(column.code_of), np.int64)
        self.are_single_nodes = len(self.pods) - (None in column.code_of) == self.labelled.sum()

    def count(self, pods: Ints) -> "_Domains":
        nodes = np.flatnonzero(pods * self.labelled)
        np.add.at(self.pods, self.codes[nodes], pods[nodes])
        return self

    def occupied(self) -> Mask:
        return (self.pods > 0)[self.codes]


class _Spread:
    def __init__(
        self, constraint: TopologySpread, domains: _Domains, counted: Mask, *, own: bool
    ) -> None:
        self.domains = domains
        self.counted = counted  # the nodes whose pods and domains count
        self.own = own  # whether the pod is one of those that it counts
        self._eligible = np.unique(domains.codes[counted])
        self._has_minimum = len(self._eligible) >= max(constraint.min_domains, 1)
        self._skew = min(constraint.max_skew, MOST_PODS)

    def barred(self) -> Mask:
        pods = self.domains.pods
        fewest = pods[self._eligible].min() if self._has_minimum else 0
        too_many: Mask = (pods > fewest + self._skew - self.own)[self.domains.codes]
        return too_many | ~self.domains.labelled


class Rules:
    """The rules for one template, as they stand. `note` keeps them current as its pods arrive."""

    def __init__(self, ledger: Ledger, template: PodTemplate) -> None:
        self._table, self._neighbours, self._template = ledger.table, ledger.neighbours, template
        self._fixed: list[tuple[Rule, str, Mask]] = []  # its own pods bar no node but their own
        self._apart: list[_Domains] = []  # where its own pods keep each other out
        self._spreads: list[_Spread] = []
        self._together: list[_Domains] = []  # if it is the first of a group that attracts itself
        self._add_ports()
        self._add_affinity()
        self._add_anti_affinity()
        self._add_spread()

    @classmethod
    def of(cls, ledger: Ledger, template: PodTemplate) -> "Rules | None":
        """None if no other pod matters to this one."""
        own = template.host_ports or template.affinity or template.anti_affinity or template.spread
        return cls(ledger, template) if own or ledger.neighbours.repelling(template) else None

    @property
    def are_stepwise(self) -> bool:
        """Whether each pod changes which other nodes the next may go to."""
        return any(each.own for each in self._spreads) or not all(
            each.are_single_nodes for each in self._apart
        )

    def bars(self) -> Iterator[tuple[Rule, str, Mask]]:
        """Each rule, its port or topology key, and the nodes that it denies the next pod."""
        yield from self._fixed
        for domains in self._apart:
            yield "pod-anti-affinity", domains.key, domains.occupied()
        for spread in self._spreads:
            yield "topology-spread", spread.domains.key, spread.barred()

    def allowed(self) -> Mask:
        mask = np.ones(len(self._table), np.bool_)
        for _, _, barred in self.bars():
            mask &= ~barred
        return mask

    def single(self) -> Iterator[tuple[Rule, str, Mask]]:
        """The rules that let a node have only one of these pods, and the nodes concerned."""
        for port in self._template.host_ports[:1]:
            yield "host-port", str(port.port), np.ones(len(self._table), np.bool_)
        for domains in self._apart:
            yield "pod-anti-affinity", domains.key, domains.labelled

    def bound(self, fits: Ints) -> Ints:
        """The most that each node could ever take. That is exact unless the rules are stepwise."""
        capacity = fits.copy()
        for _, _, barred in self._fixed:
            capacity[barred] = 0
        for domains in self._apart:
            capacity[domains.occupied()] = 0
        for spread in self._spreads:
            capacity[~spread.domains.labelled if spread.own else spread.barred()] = 0
        for _, _, nodes in self.single():
            capacity[nodes & (capacity > 1)] = 1
        return capacity

    def gather(self, capacity: Ints, count: int, *, tightly: bool) -> Ints:
        """Keep a new group that attracts itself to one domain, which holds all of it if any can."""
        if not self._together or not capacity.any():
            return capacity
        codes = np.stack([domains.codes for domains in self._together], axis=1)
        cells = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
        room = np.zeros(len(cells), np.int64)
        np.add.at(room, cells, capacity)
        enough = room[room >= min(count, int(room.max()))]
        first = (room[cells] == (enough.min() if tightly else enough.max())).argmax()
        elsewhere = cells != cells[first]
        self._fixed.append(("pod-affinity", self._together[0].key, elsewhere))
        self._together = []
        return np.where(elsewhere, 0, capacity)

    def note(self, index: int, count: int) -> None:
        for rule, _, barred in self._fixed:
            barred[index] |= rule == "host-port"
        for domains in self._apart:
            domains.pods[domains.codes[index]] += count * domains.labelled[index]
        for spread in self._spreads:
            if spread.own and spread.counted[index]:
                spread.domains.pods[spread.domains.codes[index]] += count

    def _add_ports(self) -> None:
        for port in self._template.host_ports:
            taken = self._table.column(dict.fromkeys(self._neighbours.listening(port), 1))
            self._fixed.append(("host-port", str(port.port), taken > 0))

    def _add_affinity(self) -> None:
        if not (terms := self._template.affinity):
            return
        pods = self._neighbours.matching(terms)
        levels = [self._domains(term, pods) for term in terms]
        # The first pod of a group that attracts itself may go anywhere, or none could ever start.
        is_first = not any(each.pods.any() for each in levels) and all(map(self._is_own, terms))
        for domains in levels:
            allowed = domains.labelled if is_first else domains.occupied()
            self._fixed.append(("pod-affinity", domains.key, ~allowed))
        if is_first:
            self._together = levels

    def _add_anti_affinity(self) -> None:
        for term in self._template.anti_affinity:
            domains = self._domains(term, self._neighbours.matching([term]))
            if self._is_own(term):
                self._apart.append(domains)
            else:
                self._fixed.append(("pod-anti-affinity", domains.key, domains.occupied()))
        others = self._neighbours.repelling(self._template)
        for term, pods in sorted(others, key=lambda other: other[0].topology_key):
            occupied = self._domains(term, pods).occupied()
            self._fixed.append(("pod-anti-affinity", term.topology_key, occupied))

    def _add_spread(self) -> None:
        table, template, claim = self._table, self._template, self._template.requirements.claim
        levels = [_Domains(table, each.topology_key) for each in template.spread]
        for constraint, domains in zip(template.spread, levels, strict=True):
            counted = np.logical_and.reduce([each.labelled for each in levels])
            if constraint.honor_affinity:
                counted &= table.masks.selected(claim)
            if constraint.honor_taints:
                counted &= table.masks.tolerated(claim.tolerations)
            selector = constraint.selector
            pods = table.column(self._neighbours.spreading(selector, template.namespace))
            own = bool(selector and selector.requirements and selector.matches(template.labels))
            self._spreads.append(
                _Spread(constraint, domains.count(pods * counted), counted, own=own)
            )

    def _domains(self, term: PodTerm, pods: Mapping[str, int]) -> _Domains:
        return _Domains(self._table, term.topology_key).count(self._table.column(pods))

    def _is_own(self, term: PodTerm) -> bool:
        return self._neighbours.selects(term, self._template.namespace, self._template.labels)
