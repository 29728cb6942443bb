"""Choosing the devices for one pod's claims on one node.

The result is kube-scheduler's: the first in the order of requests, subrequests and devices that
meets every constraint. Choices that are bound to fail are not tried.
"""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from apportion._model.devices import (
    MOST_DEVICES,
    Allocation,
    Device,
    DeviceRequest,
    DeviceUse,
    Reach,
    ResourceClaimSpec,
)
from apportion._model.nodes import Node
from apportion._model.selectors import NodeTerm, node_named, untolerated

if TYPE_CHECKING:
    from apportion._capacity.dra import DeviceUsage

_MOST_SUBREQUESTS = 8  # kube-scheduler scores the first with this, and each next with one less
# How many devices a search may test, and how many once the claim is undecided anyway.
_MOST_TESTS, _FEW_TESTS = 200_000, 2_000
_TOO_LONG = "has too many combinations of devices to try"
_FAILS_THE_POD = "which makes kube-scheduler give up on the pod if it tries that node"


class _UnsettledError(Exception):
    """The search took too long, or met what kube-scheduler takes for an error."""


class _Choice(NamedTuple):
    request: DeviceRequest
    use: DeviceUse


def allocate(
    usage: "DeviceUsage", node: Node, claims: Sequence[ResourceClaimSpec]
) -> list[Allocation] | None:
    """An allocation for each claim, or None. The usage is left as it was."""
    search = _Search(usage, node, claims)
    try:
        return search.allocations() if search.meet(0) else None
    except (_UnsettledError, RecursionError) as error:
        why = str(error) if isinstance(error, _UnsettledError) else _TOO_LONG
        for claim in claims:
            usage.unsettled.setdefault(claim, why)
        return None
    finally:
        search.give_back()


class _Search:
    def __init__(
        self, usage: "DeviceUsage", node: Node, claims: Sequence[ResourceClaimSpec]
    ) -> None:
        self._usage, self._node, self._claims = usage, node, claims
        self._requests = [(at, each) for at, claim in enumerate(claims) for each in claim.requests]
        self._chosen: list[list[_Choice]] = [[] for _ in claims]
        self._preference = [0] * len(claims)
        self._tests_left = _FEW_TESTS if claims and claims[0] in usage.unsettled else _MOST_TESTS
        self._candidates = {
            request: self._matching(request) for _, each in self._requests for request in each
        }

    def meet(self, index: int) -> bool:
        """Whether the requests from this one on can be met. If so, their devices stay taken."""
        if index == len(self._requests):
            return True
        claim, alternatives = self._requests[index]
        for rank, request in enumerate(alternatives):
            devices = self._candidates[request]
            count = request.count or len(devices)
            if len(self._chosen[claim]) + count > MOST_DEVICES:
                if all(len(each) == 1 for each in self._claims[claim].requests):
                    many = f"over {MOST_DEVICES} devices of {self._node.name}"
                    raise _UnsettledError(f"matches {many}, {_FAILS_THE_POD}")
            elif count and self._choose(index, request, devices, count):
                self._preference[claim] += _MOST_SUBREQUESTS - rank if request.is_subrequest else 0
                return True
        return False

    def allocations(self) -> list[Allocation]:
        return [
            Allocation(
                tuple([each.use for each in chosen if not each.request.is_admin]),
                self._reach([each.use.device for each in chosen]),
                preference,
            )
            for chosen, preference in zip(self._chosen, self._preference, strict=True)
        ]

    def give_back(self) -> None:
        for chosen in self._chosen:
            for each in chosen:
                self._usage.take(each.use, -1)

    def _matching(self, request: DeviceRequest) -> list[Device]:
        """Those that lack the capacity are not among `All`, but those in use are."""
        name, use_for = self._node.name, self._usage.use_for
        devices = (each for each in self._node.devices if each.digest in request.matches)
        return [each for each in devices if request.count or use_for(name, each, request)]

    def _choose(
        self, index: int, request: DeviceRequest, devices: Sequence[Device], count: int
    ) -> bool:
        """Take `count` of the devices for a request, such that the later requests can be met."""
        if not count:
            return self.meet(index + 1)
        self._tests_left -= len(devices)
        if self._tests_left < 0:
            raise _UnsettledError(_TOO_LONG)
        claim = self._requests[index][0]
        free = [use for each in devices if (use := self._free(claim, request, each))]
        usable = [use for use in free if self._obeys(claim, request, use.device)]
        if not request.count and len(usable) < len(free):
            raise _UnsettledError(
                f"asks for all devices of {self._node.name}, but they break its constraint,"
                f" {_FAILS_THE_POD}"
            )
        left = [use.device for use in usable]
        failed: set[Hashable] = set()
        for at, use in enumerate(usable[: max(len(usable) - count + 1, 0)]):
            if failed and self._likeness(use.device) in failed:
                continue
            self._usage.take(use, 1)
            self._chosen[claim].append(_Choice(request, use))
            if self._choose(index, request, left[at + 1 :], count - 1):
                return True
            self._usage.take(self._chosen[claim].pop().use, -1)
            failed.add(self._likeness(use.device))
        return False

    def _free(self, claim: int, request: DeviceRequest, device: Device) -> DeviceUse | None:
        usage, node = self._usage, self._node.name
        if not device.is_shared and usage.is_used(node, device):
            is_own = any(each.use.device is device for each in self._chosen[claim])
            if is_own or not request.is_admin:
                return None
        if device.taints and untolerated(device.taints, request.tolerations):
            return None
        if device.counters and not usage.has_counters(node, device):
            return None
        return usage.use_for(node, device, request)

    def _obeys(self, claim: int, request: DeviceRequest, device: Device) -> bool:
        for rule in self._claims[claim].constraints:
            if request.name in rule.requests:
                value = device.attributes.get(rule.attribute)
                others = {
                    each.use.device.attributes[rule.attribute]
                    for each in self._chosen[claim]
                    if each.request.name in rule.requests
                }
                if value is None or (others and (value in others) == rule.is_distinct):
                    return False
        return True

    def _likeness(self, device: Device) -> Hashable:
        """Equal for devices that could stand in for each other in every request."""
        if device.is_shared or device.counters or self._usage.is_used(self._node.name, device):
            return device.name
        rules = (rule for claim in self._claims for rule in claim.constraints)
        return (
            tuple([device.digest in request.matches for request in self._candidates]),
            tuple([device.attributes.get(rule.attribute) for rule in rules]),
            device.capacity,
            device.taints,
        )

    def _reach(self, devices: Sequence[Device]) -> Reach:
        if any(each.reach is None for each in devices):
            return ((NodeTerm(fields=node_named(self._node.name)),),)
        return tuple(dict.fromkeys(terms for each in devices for terms in each.reach or ()))
