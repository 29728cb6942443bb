"""The devices of dynamic resource allocation (DRA), and the claims on them.

Capacities and counters are in thousandths. Selectors are evaluated when a claim is read.
"""

from msgspec import Struct

from apportion._model.frozen import EMPTY, FrozenMap
from apportion._model.selectors import NodeTerm, Taint, Toleration

MOST_DEVICES = 32  # of one claim
Reach = tuple[tuple[NodeTerm, ...], ...]  # a node must match one term of each


class Capacity(Struct, frozen=True):
    """One capacity of a device, with its policy for requests."""

    size: int
    default: int  # what a request takes that does not name it
    values: tuple[int, ...] = ()  # the only amounts that can be taken, in order
    least: int = 0
    most: int | None = None
    step: int = 0

    def consumed(self, asked: int | None) -> int | None:
        """What a request takes, once rounded up. None if the policy forbids it."""
        if asked is None:
            return self.default
        if self.values:
            return next((each for each in self.values if each >= asked), None)
        amount = max(asked, self.least)
        amount += (self.least - amount) % self.step if self.step else 0
        return None if self.most is not None and amount > self.most else amount


class Device(Struct, frozen=True, cache_hash=True):
    name: str  # driver/pool/device
    digest: str  # of all that a selector can read, so equal for devices that none tells apart
    attributes: FrozenMap[str] = EMPTY  # by full name, each as its type and value
    capacity: FrozenMap[Capacity] = EMPTY
    is_shared: bool = False  # allowMultipleAllocations
    counters: tuple[tuple[str, int, int], ...] = ()  # a pool's counter, what it takes, and its size
    taints: tuple[Taint, ...] = ()
    is_local: bool = True  # its pool is one node's, so a copy of that node has its own
    reach: Reach | None = None  # who can use it once allocated. None is that node alone
    gpu: str = ""  # if it is a whole GPU, the resource that it is shown as


class DeviceRequest(Struct, frozen=True, cache_hash=True):
    name: str  # `request`, or `request/subrequest`
    device_class: str
    matches: frozenset[str]  # the digests of the devices that its and its class's selectors accept
    count: int = 1  # 0 for all of them
    is_admin: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: FrozenMap[int] = EMPTY
    resource: str = ""  # the extended resource that it stands for, on nodes that have none of it

    @property
    def is_subrequest(self) -> bool:
        return "/" in self.name


class DeviceConstraint(Struct, frozen=True):
    attribute: str
    is_distinct: bool  # or else all devices must have one value
    requests: frozenset[str]  # the names of the `DeviceRequest`s that it binds


class DeviceUse(Struct, frozen=True):
    device: Device
    node: str  # empty unless the device is local
    consumed: tuple[tuple[str, int], ...] = ()  # of a shared device's capacities


class Allocation(Struct, frozen=True):
    """The devices that one claim has."""

    uses: tuple[DeviceUse, ...]  # without those for admin access, which others can still have
    reach: Reach = ()
    preference: int = 0  # higher for earlier subrequests
    key: str = ""  # that of its claim


class ResourceClaimSpec(Struct, frozen=True, cache_hash=True):
    """With no requests, it stands for a claim that the input does not describe."""

    requests: tuple[tuple[DeviceRequest, ...], ...] = ()  # each with its alternatives, in order
    constraints: tuple[DeviceConstraint, ...] = ()
    spans_nodes: bool = False  # it may get a device that other nodes could have had

    @property
    def has_subrequests(self) -> bool:
        return any(each[0].is_subrequest for each in self.requests)

    @property
    def most_devices(self) -> int:
        counts = (max(r.count or MOST_DEVICES for r in each) for each in self.requests)
        return sum(counts) or MOST_DEVICES


class ResourceClaim(Struct, frozen=True, cache_hash=True):
    spec: ResourceClaimSpec = ResourceClaimSpec()
    key: str = ""  # namespace/name, or empty if each pod gets one of its own
    allocation: Allocation | None = None  # as the input records it, for a bound Pod
    gpus: int = 0  # the whole GPUs that it is known to give one pod, beside that pod's requests


def extended_resources(claims: tuple[ResourceClaim, ...]) -> list[str]:
    """Those of a pod's requests that devices meet, on a node that has none of that resource."""
    return [r[0].resource for claim in claims for r in claim.spec.requests if r[0].resource]
