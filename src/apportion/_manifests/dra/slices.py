"""The devices that a cluster's ResourceSlices publish."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from math import ceil
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from apportion._files.schema import Quantity, fingerprint
from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.dra import schemas
from apportion._manifests.dra.schemas import DeviceFields, NodeAccess, ResourceSliceSpec
from apportion._manifests.objects import Object
from apportion._manifests.values import read_node_terms
from apportion._model.devices import Capacity, Device
from apportion._model.errors import InputWarning
from apportion._model.frozen import FrozenMap
from apportion._model.nodes import Node
from apportion._model.quantities import parse_quantity
from apportion._model.selectors import NodeTerm, Taint

_WHOLE = ("gpu", "amdgpu")  # as a GPU driver's attribute `type`. Others are partitions or aliases


class Traits(Struct, frozen=True):
    """What a selector can read of a device. Names have their domains."""

    driver: str
    is_shared: bool
    attributes: dict[str, schemas.Attribute]
    capacity: dict[str, str]


class Published(Struct, eq=False):
    """A device, with what is read of it only here."""

    device: Device
    traits: Traits
    fields: DeviceFields
    node: str  # if it names one
    terms: tuple[NodeTerm, ...]  # or else those that it selects. With neither, all nodes have it
    is_current: bool = False  # it is in the latest generation of its pool, which is complete
    is_usable: bool = False  # and that pool is valid


class _Slice(NamedTuple):
    obj: Object
    spec: ResourceSliceSpec


class Slices:
    def __init__(self, objects: ClusterObjects) -> None:
        self.devices: list[Published] = []  # in the order in which kube-scheduler tries them
        self.unusable: list[InputWarning] = []  # one for each pool that is incomplete or invalid
        self._rules = [
            obj.decode(schemas.DeviceTaintRuleSpec, "spec")
            for obj in objects.of(kinds.DEVICE_TAINT_RULE)
        ]
        pools: dict[tuple[str, str], list[_Slice]] = {}
        for obj in objects.of(kinds.RESOURCE_SLICE):
            spec = obj.decode(ResourceSliceSpec, "spec")
            pools.setdefault((spec.driver, spec.pool.name), []).append(_Slice(obj, spec))
        read = [self._read_pool(slices) for _, slices in sorted(pools.items())]
        for pool in sorted(read, key=lambda pool: any(p.fields.binding_conditions for p in pool)):
            self.devices += pool
        self.by_name = {each.device.name: each for each in self.devices if each.is_usable}
        self.by_digest: dict[str, Published] = {}  # the first of each
        for each in self.devices:
            self.by_digest.setdefault(each.device.digest, each)
        self._by_node: dict[str, list[tuple[int, Published]]] = {}
        for at, each in enumerate(self.by_name.values()):
            self._by_node.setdefault(each.node, []).append((at, each))

    @property
    def taints_by_selector(self) -> bool:
        """Whether a DeviceTaintRule has the fields of its first version, which are not read."""
        selectors = (rule.device_selector for rule in self._rules)
        return any(each and (each.device_class_name or each.selectors) for each in selectors)

    def on(self, node: Node) -> Node:
        """The node, with the devices that it can use."""
        selected = [
            (at, each)
            for at, each in self._by_node.get("", ())
            if not each.terms or any(term.matches(node.name, node.labels) for term in each.terms)
        ]
        found = sorted((*self._by_node.get(node.name, ()), *selected))
        return replace(node, devices=tuple([each.device for _, each in found]))

    def _read_pool(self, slices: Sequence[_Slice]) -> list[Published]:
        latest = max(each.spec.pool.generation for each in slices)
        current = [each for each in slices if each.spec.pool.generation == latest]
        sizes = {
            f"{spec.driver}/{spec.pool.name}/{own.name}/{name}": thousandths(
                obj, f"spec.sharedCounters[{at}].counters.{name}.value", counter.value
            )
            for obj, spec in current
            for at, own in enumerate(spec.shared_counters)
            for name, counter in own.counters.items()
        }
        devices = [found for each in current for found in self._read_devices(each, sizes)]
        first, pool = current[0].obj, current[0].spec.pool
        problem = _invalid(current, devices)
        if not (is_complete := len(current) == pool.resource_slice_count):
            problem = f"has {len(current):,} of its {pool.resource_slice_count:,} slices"
        if problem:
            message = f"the pool {pool.name} {problem}, so none of its devices is allocated"
            self.unusable.append(first.warning("spec.pool", message))
        spans_nodes = len({each.node for each in devices}) > 1
        for each in devices:
            each.is_current, each.is_usable = is_complete, not problem
            if spans_nodes and each.device.counters:
                each.device = replace(each.device, is_local=False)
        # Kueue's check of selectors counts the devices of earlier generations too.
        earlier = (each for each in slices if each.spec.pool.generation < latest)
        return devices + [found for each in earlier for found in self._read_devices(each, {})]

    def _read_devices(self, given: _Slice, sizes: dict[str, int]) -> Iterator[Published]:
        obj, spec = given
        driver, pool = spec.driver, f"{spec.driver}/{spec.pool.name}"
        for index, entry in enumerate(spec.devices):
            own, field = (
                entry.basic or entry,
                f"spec.devices[{index}]{'.basic' if entry.basic else ''}",
            )
            access: NodeAccess = own if spec.per_device_node_selection else spec
            if not (access.node_name or access.node_selector or access.all_nodes):
                where = field if spec.per_device_node_selection else "spec"
                raise obj.error(where, "expected one of nodeName, nodeSelector and allNodes")
            selector = access.node_selector
            terms = (read_node_terms(selector) or (NodeTerm(),)) if selector else ()
            traits = Traits(
                driver,
                own.allow_multiple_allocations,
                {_full(driver, name): value for name, value in own.attributes.items()},
                {_full(driver, name): str(each.value) for name, each in own.capacity.items()},
            )
            counters = [
                (
                    key := f"{pool}/{used.counter_set}/{name}",
                    thousandths(obj, f"{field}.consumesCounters[{at}].counters.{name}", each.value),
                    sizes.get(key, -1),
                )
                for at, used in enumerate(own.consumes_counters)
                for name, each in used.counters.items()
            ]
            device = Device(
                f"{pool}/{entry.name}",
                blake2b(fingerprint(traits), digest_size=12).hexdigest(),
                FrozenMap({n: fingerprint(each).decode() for n, each in traits.attributes.items()}),
                FrozenMap(
                    (name, _capacity(obj, f"{field}.capacity.{name}", each))
                    for name, each in own.capacity.items()
                ),
                own.allow_multiple_allocations,
                tuple(counters),
                _barring((*own.taints, *self._ruled(driver, spec.pool.name, entry.name))),
                bool(access.node_name),
                None if access.node_name or own.binds_to_node else (terms,) if terms else (),
                _gpu(traits),
            )
            yield Published(device, traits, own, access.node_name, terms)

    def _ruled(self, driver: str, pool: str, device: str) -> Iterator[schemas.DeviceTaint]:
        for rule in self._rules:
            if (of := rule.device_selector) and not (of.device_class_name or of.selectors):
                pairs = (of.driver, driver), (of.pool, pool), (of.device, device)
                if all(named in ("", actual) for named, actual in pairs):
                    yield rule.taint


def thousandths(obj: Object, field: str, value: Quantity) -> int:
    try:
        return max(ceil(parse_quantity(str(value)) * 1000), 0)
    except ValueError as error:
        raise obj.error(field, str(error)) from None


def _full(driver: str, name: str) -> str:
    return name if "/" in name else f"{driver}/{name}"


def _capacity(obj: Object, field: str, given: schemas.DeviceCapacity) -> Capacity:
    def read(value: Quantity) -> int:
        return thousandths(obj, f"{field}.requestPolicy", value)

    size, policy = thousandths(obj, f"{field}.value", given.value), given.request_policy
    if policy.default is None:
        return Capacity(size, size)
    limits = policy.valid_range
    most = None if limits.max is None else read(limits.max)
    values = tuple(sorted(map(read, policy.valid_values)))
    return Capacity(size, read(policy.default), values, read(limits.min), most, read(limits.step))


def _barring(taints: Sequence[schemas.DeviceTaint]) -> tuple[Taint, ...]:
    barring = (each for each in taints if each.effect in ("NoSchedule", "NoExecute"))
    return tuple([Taint(each.key, each.value, each.effect) for each in barring])


def _gpu(traits: Traits) -> str:
    """A driver named `gpu.DOMAIN` publishes GPUs, which a device plugin would call `DOMAIN/gpu`."""
    first, _, domain = traits.driver.partition(".")
    kind = traits.attributes.get(f"{traits.driver}/type")
    return f"{domain}/gpu" if first == "gpu" and (kind is None or kind.string in _WHOLE) else ""


def _invalid(slices: Sequence[_Slice], devices: Sequence[Published]) -> str:
    sets = [own.name for each in slices for own in each.spec.shared_counters]
    if len({each.device.name for each in devices}) < len(devices) or len(set(sets)) < len(sets):
        return "has two devices or counter sets of one name"
    if any(size < 0 for each in devices for _, _, size in each.device.counters):
        return "lacks a counter that one of its devices consumes"
    return ""
