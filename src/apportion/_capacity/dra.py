"""Which DRA devices of a cluster are in use, and how many more pods' claims a node can meet."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from apportion._model.devices import (
    Allocation,
    Device,
    DeviceRequest,
    DeviceUse,
    ResourceClaim,
    ResourceClaimSpec,
)
from apportion._model.nodes import Node
from apportion._model.selectors import NodeClaim, untolerated

K = TypeVar("K")
Claims = Sequence[ResourceClaim]
# The claims to allocate, each with whether every further pod needs another like it.
_Wanted = tuple[tuple[ResourceClaimSpec, bool], ...]
_MOST_CONSUMERS = 256  # of one claim
_MOST_COUNTED = 1024  # pods on one node


class _Answer(Struct):
    pods: int
    is_all: bool  # or else the count stopped at a limit


class DeviceUsage:
    """The caller records the inverse of each change."""

    def __init__(self) -> None:
        self._users: dict[tuple[str, str], int] = {}  # by (node, device), as in `DeviceUse`
        self._amounts: dict[tuple[str, ...], int] = {}  # of capacities and counters
        self._claims: dict[str, tuple[Allocation, int]] = {}  # with their consumers, by key
        self._asked: set[str] = set()  # the keys on which some answer has depended
        self._counts: dict[str, dict[_Wanted, _Answer]] = {}  # by node
        self._allocations: dict[str, dict[_Wanted, list[Allocation] | None]] = {}
        self.affects_all_nodes = False  # set by such a change, and cleared by the table
        self.unsettled: dict[ResourceClaimSpec, str] = {}  # why a search had no clear answer

    def add(self, allocations: Sequence[Allocation], count: int) -> None:
        """Count pods that have these claims, or with a negative count free them."""
        for each in allocations:
            if not each.key:
                self._use(each, count)
                continue
            held, before = self._claims.pop(each.key, (each, 0))
            if after := before + count:
                self._claims[each.key] = held, after
            if not (before and after):
                self._use(held, 1 if after else -1)
            was_open, is_open = (0 < n < _MOST_CONSUMERS for n in (before, after))
            self.affects_all_nodes |= was_open != is_open and each.key in self._asked

    @contextmanager
    def trying(self, changes: Mapping[tuple[Allocation, ...], int]) -> Iterator[None]:
        """With these counts added, until the block ends."""
        affected = self.affects_all_nodes
        for allocations, count in changes.items():
            self.add(allocations, count)
        try:
            yield
        finally:
            for allocations, count in reversed(list(changes.items())):
                self.add(allocations, -count)
            self.affects_all_nodes = affected

    def forget(self, node: str) -> None:
        self._counts.pop(node, None)
        self._allocations.pop(node, None)

    def fit(self, node: Node, claims: Claims, most: int) -> int:
        """How many more pods, up to `most`, find their devices on a node.

        If a claim is shared or `spans_nodes`, that holds only until another node gets a pod.
        """
        if not most or any(self.unreachable(node, claims)):
            return 0
        if not (wanted := self._wanted(node, claims)):
            return most
        known = self._counts.setdefault(node.name, {})
        answer = known.get(wanted)
        if answer is None or not (answer.is_all or answer.pods >= most):
            answer = known[wanted] = self._count(node, wanted, most)
        return min(answer.pods, most)

    def allocate(self, node: Node, claims: Claims) -> tuple[Allocation, ...]:
        """What one more pod would have there, the claims that it shares included."""
        wanted, known = self._wanted(node, claims), self._allocations.setdefault(node.name, {})
        if wanted not in known:
            known[wanted] = self._search(node, wanted)
        new, found = iter(known[wanted] or ()), []
        for claim in claims:
            if held := self._held(claim):
                found.append(held)
            elif allocation := next(new, None) if _on_node(claim.spec, node).requests else None:
                found.append(replace(allocation, key=claim.key))
        return tuple(found)

    def unreachable(self, node: Node, claims: Claims) -> Iterator[str]:
        """The keys of the allocated claims that one more pod could not use on a node."""
        for claim in claims:
            if claim.key and (held := self._held(claim)):
                reaches = all(
                    any(term.matches(node.name, node.labels) for term in terms)
                    for terms in held.reach
                )
                if not reaches or self._claims[claim.key][1] >= _MOST_CONSUMERS:
                    yield claim.key

    def only_node(self, claims: Claims) -> str:
        """The node that one of the claims is allocated for, or else ""."""
        reaches = (terms for claim in claims if (held := self._held(claim)) for terms in held.reach)
        return max((NodeClaim(affinity=terms).only_node for terms in reaches), default="")

    def lacking(self, node: Node, claims: Claims) -> str:
        """A class of which the node has too few devices that would do, were they free."""
        for spec, _ in self._wanted(node, claims):
            for alternatives in spec.requests:
                if not any(_has_enough(node, each) for each in alternatives):
                    return alternatives[0].device_class
        return ""

    def unallocated(self, claims: Claims) -> list[ResourceClaim]:
        return [claim for claim in claims if not self._held(claim)]

    def is_used(self, node: str, device: Device) -> bool:
        return (node if device.is_local else "", device.name) in self._users

    def has_counters(self, node: str, device: Device) -> bool:
        """Whether enough is left of the counters that a device shares with others."""
        if device.is_shared and self.is_used(node, device):
            return True
        node, used = node if device.is_local else "", self._amounts.get
        return all(used((node, name), 0) + amount <= size for name, amount, size in device.counters)

    def use_for(self, node: str, device: Device, request: DeviceRequest) -> DeviceUse | None:
        """What a request would take of a device, or None if its capacities do not allow that."""
        node = node if device.is_local else ""
        if not (device.is_shared or request.capacity):
            return DeviceUse(device, node)
        if not request.capacity.keys() <= device.capacity.keys():
            return None
        consumed = []
        for name, capacity in device.capacity.items():
            amount = capacity.consumed(request.capacity.get(name))
            used = self._amounts.get((node, device.name, name), 0)
            if amount is None or used + amount > capacity.size:
                return None
            consumed.append((name, amount))
        return DeviceUse(device, node, tuple(consumed) if device.is_shared else ())

    def take(self, use: DeviceUse, count: int) -> None:
        """Use one device. No answer is forgotten, so a trial must give it back."""
        device, node = use.device, use.node
        after = _change(self._users, (node, device.name), count)
        for name, amount in use.consumed:
            _change(self._amounts, (node, device.name, name), amount * count)
        times = bool(after) - bool(after - count) if device.is_shared else count
        for name, amount, _ in device.counters:
            _change(self._amounts, (node, name), amount * times)

    def _use(self, allocation: Allocation, count: int) -> None:
        for use in allocation.uses:
            self.take(use, count)
            if use.node:
                self.forget(use.node)
            else:
                self._counts, self._allocations, self.affects_all_nodes = {}, {}, True

    def _held(self, claim: ResourceClaim) -> Allocation | None:
        if not claim.key:
            return None
        self._asked.add(claim.key)
        return self._claims[claim.key][0] if claim.key in self._claims else None

    def _wanted(self, node: Node, claims: Claims) -> _Wanted:
        specs = ((_on_node(each.spec, node), not each.key) for each in self.unallocated(claims))
        return tuple([each for each in specs if each[0].requests])

    def _count(self, node: Node, wanted: _Wanted, most: int) -> _Answer:
        """Allocate for pod after pod, and give it all back."""
        if (pods := self._plain_count(node, wanted)) is not None:
            return _Answer(pods, True)
        pods, taken, limit = 0, list[DeviceUse](), min(most, _MOST_COUNTED)
        while pods < limit and (found := self._search(node, wanted)) is not None:
            uses = [use for each in found for use in each.uses]
            for use in uses:
                self.take(use, 1)
            taken += uses
            is_free = all(use.device.is_shared and not use.consumed for use in uses)
            wanted = tuple([each for each in wanted if each[1]])
            pods = most if is_free or not wanted else pods + 1
        for use in reversed(taken):
            self.take(use, -1)
        return _Answer(pods, pods < most)

    def _plain_count(self, node: Node, wanted: _Wanted) -> int | None:
        """The count for one request of whole devices that share nothing, which needs no search."""
        spec, is_own = wanted[0]
        request = spec.requests[0][0]
        is_single = len(wanted) == len(spec.requests) == len(spec.requests[0]) == 1
        if not (is_own and is_single and request.count) or spec.constraints:
            return None
        if request.is_admin or request.capacity:
            return None
        free = 0
        for device in node.devices:
            if device.digest in request.matches:
                if device.is_shared or device.counters or device.taints:
                    return None
                free += not self.is_used(node.name, device)
        return free // request.count

    def _search(self, node: Node, wanted: _Wanted) -> list[Allocation] | None:
        from apportion._capacity.allocator import allocate  # few fleets have devices

        return allocate(self, node, [spec for spec, _ in wanted])


def _on_node(spec: ResourceClaimSpec, node: Node) -> ResourceClaimSpec:
    """Without the extended resources that the node has from a device plugin."""
    if not (spec.requests and spec.requests[0][0].resource):
        return spec
    kept = [each for each in spec.requests if not node.allocatable.get(each[0].resource)]
    return spec if len(kept) == len(spec.requests) else ResourceClaimSpec(tuple(kept))


def _has_enough(node: Node, request: DeviceRequest) -> bool:
    suitable = [
        each
        for each in node.devices
        if each.digest in request.matches and not untolerated(each.taints, request.tolerations)
        if DeviceUsage().use_for(node.name, each, request)
    ]
    return len(suitable) >= max(request.count, 1)


def _change(counts: dict[K, int], key: K, change: int) -> int:
    if total := counts.pop(key, 0) + change:
        counts[key] = total
    return total
