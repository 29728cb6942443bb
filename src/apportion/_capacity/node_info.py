"""One node's room, in plain integers. The table's columns are copies of these."""

from functools import lru_cache

from msgspec import Struct

from apportion._capacity.arrays import MOST_PODS
from apportion._capacity.cores import CpuPlan, FreeCores
from apportion._model.nodes import CpuLayout, Node
from apportion._model.pods import WHOLE_GPU, Pod, PodRequirements
from apportion._model.quantities import CPU, GPU, MEMORY, PODS


class Spot(Struct, frozen=True):
    """Where on its node a pod's GPU share and pinned cores lie."""

    device: int | None = None
    cores: tuple[tuple[str, int], ...] = ()  # (core, shares)
    zone: str = ""


ANYWHERE = Spot()


def is_pinned(shape: PodRequirements) -> bool:
    return shape.pinned and shape.requests.get(CPU, 0) > 0


class Row:
    """What is free under one node name. It outlives the Node, since pods may still name it.

    Whole GPUs are alike, so they are only counted. A device gets a number when it is shared,
    and `free[GPU]` counts the devices that nothing uses. Amounts in `free` may be negative.
    """

    __slots__ = ("arrivals", "free", "index", "name", "node", "pinned", "shared", "zone_memory")

    def __init__(self, name: str) -> None:
        self.name = name
        self.node: Node | None = None
        self.index = -1  # in the table's columns
        self.free: dict[str, int] = {PODS: 0, GPU: 0}
        self.shared: dict[int, int] = {}  # thousandths in use, by device
        self.pinned: dict[str, int] = {}  # shares in use, by core
        self.zone_memory: dict[str, int] = {}  # bytes in use, by NUMA zone
        self.arrivals: dict[str, Pod] = {}  # bound pods that are not counted yet

    @property
    def is_vacant(self) -> bool:
        return self.node is None and not self.arrivals and not any(self.free.values())

    def copy(self) -> "Row":
        """A row to try changes on."""
        twin = Row(self.name)
        twin.node, twin.index, twin.free = self.node, self.index, dict(self.free)
        twin.shared, twin.pinned = dict(self.shared), dict(self.pinned)
        twin.zone_memory = dict(self.zone_memory)
        return twin

    def set_node(self, node: Node | None) -> None:
        for sign, each in ((-1, self.node), (1, node)):
            for resource, amount in each.allocatable.items() if each else ():
                self.free[resource] = self.free.get(resource, 0) + sign * amount
        self.node = node

    def add(self, shape: PodRequirements, count: int, spot: Spot = ANYWHERE) -> None:
        """Use the room of `count` pods, or free it if that is negative."""
        free = self.free
        free[PODS] -= count
        for resource, amount in shape.requests.items():
            if resource != PODS:
                free[resource] = free.get(resource, 0) - amount * count
        if spot is ANYWHERE:
            return
        if spot.device is not None and shape.gpu_share:
            free[GPU] += len(self.shared)
            used = self.shared.pop(spot.device, 0) + shape.gpu_share * count
            if used:
                self.shared[spot.device] = used
            free[GPU] -= len(self.shared)
        for core, shares in spot.cores:
            self.pinned[core] = self.pinned.get(core, 0) + shares * count
        if spot.zone:
            memory = shape.requests.get(MEMORY, 0) * count
            self.zone_memory[spot.zone] = self.zone_memory.get(spot.zone, 0) + memory

    def fit(self, shape: PodRequirements) -> int:
        """How many more pods there is room for, whatever the node's labels and taints."""
        free = self.free
        most = min(free[PODS], MOST_PODS)
        for resource, amount in shape.requests.items():
            if amount and resource != PODS and (room := free.get(resource, 0) // amount) < most:
                most = room
        if most <= 0:
            return 0
        if shape.gpu_share:
            most = min(most, self.share_fit(shape))
        return len(self.core_plans(shape, most)) if shape.pinned and is_pinned(shape) else most

    def leftovers(self) -> list[int]:
        """The thousandths that are free on each shared device."""
        if self.free[GPU] < 0:
            return []  # more devices are claimed than exist, so none can be trusted
        return [WHOLE_GPU - used for used in self.shared.values() if used < WHOLE_GPU]

    def share_fit(self, shape: PodRequirements) -> int:
        each = WHOLE_GPU // shape.gpu_share
        shares = max(self.free[GPU], 0) * each
        shares += sum(left // shape.gpu_share for left in self.leftovers())
        return shares // (1 + shape.requests.get(GPU, 0) * each)

    def fullest_device(self, share: int) -> int:
        """The fullest device that holds the share, or else an unused one."""
        holding = [(-used, d) for d, used in self.shared.items() if used + share <= WHOLE_GPU]
        return min(holding)[1] if holding else self.unused_device()

    def unused_device(self) -> int:
        return next(device for device in range(len(self.shared) + 1) if device not in self.shared)

    def core_plans(self, shape: PodRequirements, most: int) -> list[CpuPlan]:
        """Up to `most` plans that fit together. They are shared, so do not change them."""
        if self.node is None or self.node.cpus is None:
            return []
        used = frozenset(self.pinned.items()), frozenset(self.zone_memory.items())
        return _plans(
            self.node.cpus, *used, shape.requests[CPU], shape.requests.get(MEMORY, 0), most
        )

    def locate(self, pod: Pod) -> Spot:
        """Where a bound pod lies. What it does not say is taken to be where it would be put."""
        shape, device, cores, zone = pod.template.requirements, pod.device, pod.cores, ""
        if shape.gpu_share and device is None:
            device = self.fullest_device(shape.gpu_share)
        if cores and self.node and self.node.cpus:
            zones = {self.node.cpus.numa.get(core, "") for core, _ in cores}
            zone = zones.pop() if len(zones) == 1 else ""
        elif is_pinned(shape) and (plans := self.core_plans(shape, 1)):
            cores, zone = tuple(plans[0].cores.items()), plans[0].zone
        return Spot(device, cores, zone)


@lru_cache(maxsize=256)  # planning cores is slow, and most nodes are in one of a few states
def _plans(
    layout: CpuLayout,
    pinned: frozenset[tuple[str, int]],
    zone_memory: frozenset[tuple[str, int]],
    millicores: int,
    memory: int,
    most: int,
) -> list[CpuPlan]:
    shares_used, bytes_used = dict(pinned), dict(zone_memory)
    cores = {core: shares - shares_used.get(core, 0) for core, shares in layout.cores.items()}
    # The node's own memory is a resource like any other, and a zone may state no limit.
    zones = dict.fromkeys(layout.numa.values(), memory * most)
    zones |= {zone: size - bytes_used.get(zone, 0) for zone, size in layout.numa_memory.items()}
    pool = FreeCores(cores, memory * most, layout.numa, zones, layout.share_base, layout.max_share)
    return pool.plans(-(-millicores * layout.share_base // 1000), memory, most)
