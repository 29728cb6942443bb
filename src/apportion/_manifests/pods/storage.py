"""A cluster's PersistentVolumes, StorageClasses and CSI drivers."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from apportion._files.schema import Count, Quantity, Schema
from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.objects import Object
from apportion._manifests.pods.spec import ClaimSpec, Quantities
from apportion._manifests.values import (
    LabelSelector,
    NodeSelector,
    read_amount,
    read_node_terms,
    read_selector,
)
from apportion._model.frozen import FrozenMap
from apportion._model.quantities import MEMORY
from apportion._model.selectors import NodeTerm, Requirement, Selector

Terms = tuple[NodeTerm, ...]  # one of them must match a node
ANYWHERE: Terms = (NodeTerm(fields=Selector((Requirement("metadata.name", "Exists"),))),)
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_TOPOLOGY, _BETA_TOPOLOGY = "topology.kubernetes.io/", "failure-domain.beta.kubernetes.io/"
_ZONE_LABELS = [at + name for at in (_BETA_TOPOLOGY, _TOPOLOGY) for name in ("zone", "region")]
# For the volume types that have moved to CSI: their field, their provisioner and their driver.
_MIGRATED = (
    ("awsElasticBlockStore", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azureDisk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gcePersistentDisk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
)


class _ClaimReference(Schema, frozen=True):
    namespace: str = ""
    name: str = ""


class _Csi(Schema, frozen=True):
    driver: str = ""


class _NodeAffinity(Schema, frozen=True):
    required: NodeSelector | None = None


class _VolumeSpec(Schema, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()
    storage_class_name: str = ""
    capacity: Quantities | None = None
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    claim_ref: _ClaimReference | None = None
    csi: _Csi = _Csi()
    aws_elastic_block_store: Any = None
    azure_disk: Any = None
    cinder: Any = None
    gce_persistent_disk: Any = None


class Phase(Schema, frozen=True):
    phase: str = ""


class VolumeFields(Schema, frozen=True):
    spec: _VolumeSpec = _VolumeSpec()
    status: Phase = Phase()


class _LabelValues(Schema, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class _TopologyTerm(Schema, frozen=True):
    match_label_expressions: tuple[_LabelValues, ...] = ()


class StorageClassFields(Schema, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_TopologyTerm, ...] = ()

    @property
    def provisions(self) -> bool:
        return self.provisioner not in ("", _NO_PROVISIONER)

    @property
    def driver(self) -> str:
        return next((to for _, old, to in _MIGRATED if old == self.provisioner), self.provisioner)


class _Allocatable(Schema, frozen=True):
    count: Count | None = None


class _NodeDriver(Schema, frozen=True):
    name: str
    allocatable: _Allocatable = _Allocatable()
    topology_keys: tuple[str, ...] = ()


class CsiNodeSpec(Schema, frozen=True):
    drivers: tuple[_NodeDriver, ...] = ()


class StorageCapacityFields(Schema, frozen=True):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity = 0
    maximum_volume_size: Quantity | None = None


class PersistentVolume(NamedTuple):
    size: int
    name: str
    obj: Object
    spec: _VolumeSpec
    is_available: bool

    @classmethod
    def of(cls, obj: Object) -> "PersistentVolume":
        fields = obj.decode(VolumeFields)
        size = storage_in(obj, "spec.capacity", fields.spec.capacity)
        is_free = not fields.spec.claim_ref and fields.status.phase in ("", "Available")
        return cls(size, obj.name, obj, fields.spec, is_free and not obj.meta.deletion_timestamp)

    @property
    def driver(self) -> str:
        given = self.obj.raw.get("spec") or {}
        return next((to for field, _, to in _MIGRATED if given.get(field)), self.spec.csi.driver)

    @property
    def affinity(self) -> Terms:
        return read_node_terms(self.spec.node_affinity.required) or ANYWHERE

    @property
    def zones(self) -> Terms:
        """The nodes that its zone and region labels allow. A node with no such label is one."""
        labels = self.obj.meta.labels
        choices = [_in_zones(key, labels[key]) for key in _ZONE_LABELS if key in labels]
        if not choices:
            return ANYWHERE
        unlabelled = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS)
        within = (sum(parts, ()) for parts in product(*choices))
        return tuple(NodeTerm(Selector(each)) for each in (unlabelled, *within))

    def suits(self, claim: ClaimSpec, size: int) -> bool:
        has_modes = set(claim.access_modes) <= set(self.spec.access_modes)
        return self.size >= size and has_modes and claim.volume_mode == self.spec.volume_mode


class Storage:
    """Each part is read when a pod first needs it."""

    def __init__(self, objects: ClusterObjects) -> None:
        self._objects = objects

    @cached_property
    def classes(self) -> dict[str, StorageClassFields]:
        return {o.name: o.decode(StorageClassFields) for o in self._objects.of(kinds.STORAGE_CLASS)}

    @cached_property
    def default_class(self) -> str:
        """The newest of those that are marked as the default."""
        classes = self._objects.of(kinds.STORAGE_CLASS)
        marked = (obj for obj in classes if obj.meta.annotations.get(DEFAULT_CLASS) == "true")
        newest = max(marked, key=lambda obj: obj.meta.creation_timestamp, default=None)
        return newest.name if newest else ""

    @cached_property
    def limits(self) -> dict[str, FrozenMap[int]]:
        """How many volumes each driver can attach, by node."""
        limits: dict[str, FrozenMap[int]] = {}
        for node, driver in self._drivers:
            if driver.allocatable.count is not None:
                limits.setdefault(driver.name, FrozenMap())[node] = driver.allocatable.count
        return limits

    def topology_keys(self, storage_class: StorageClassFields) -> tuple[str, ...]:
        """The labels whose values a new volume takes from the node that it is made for."""
        own = (each for _, each in self._drivers if each.name == storage_class.driver)
        keys = {key for each in own for key in each.topology_keys}
        terms = storage_class.allowed_topologies
        return tuple(sorted(keys or {e.key for t in terms for e in t.match_label_expressions}))

    def matching(
        self, claim: ClaimSpec, size: int, storage_class: str, namespace: str, name: str
    ) -> list[PersistentVolume]:
        """The volumes that an unbound claim may take, the smallest first."""
        kept, available = self._unbound
        if own := [v for v in kept.get((namespace, name), ()) if v.suits(claim, size)]:
            return own[:1]
        selector = read_selector(claim.selector or LabelSelector())
        volumes = (each for each in available.get(storage_class, ()) if each.suits(claim, size))
        return [each for each in volumes if selector.matches(each.obj.meta.labels)]

    def provisionable(self, name: str, size: int) -> Terms:
        """Where a class can make a volume of this size. It may be nowhere."""
        found = self.classes[name]
        allowed = [
            tuple(Requirement(each.key, "In", each.values) for each in term.match_label_expressions)
            for term in found.allowed_topologies
        ]
        driver = self._objects.get((*kinds.CSI_DRIVER, "", found.provisioner))
        is_tracked = driver and driver.get(bool, "spec.storageCapacity", False)
        with_room: Iterable[tuple[Requirement, ...]] = [()]
        is_known = kinds.STORAGE_CAPACITY in self._objects.kinds
        if is_tracked and is_known and found.volume_binding_mode != "Immediate":
            with_room = (
                where for of, most, where in self._capacities if of == name and most >= size
            )
        both = [one + other for one, other in product(allowed or [()], with_room)]
        return ANYWHERE if () in both else tuple(NodeTerm(Selector(each)) for each in both)

    @cached_property
    def _drivers(self) -> list[tuple[str, _NodeDriver]]:
        nodes = self._objects.of(kinds.CSI_NODE)
        return [(o.name, each) for o in nodes for each in o.decode(CsiNodeSpec, "spec").drivers]

    @cached_property
    def _capacities(self) -> list[tuple[str, int, tuple[Requirement, ...]]]:
        found = []
        for obj in self._objects.of(kinds.STORAGE_CAPACITY):
            each = obj.decode(StorageCapacityFields)
            field = "capacity" if each.maximum_volume_size is None else "maximumVolumeSize"
            most = read_amount(obj, field, MEMORY, obj.raw.get(field) or 0)
            if each.node_topology is not None:
                where = read_selector(each.node_topology).requirements
                found.append((each.storage_class_name, most, where))
        return found

    @cached_property
    def _unbound(
        self,
    ) -> tuple[dict[tuple[str, str], list[PersistentVolume]], dict[str, list[PersistentVolume]]]:
        """The volumes that are kept for a claim, by that claim, and the free ones by class."""
        claims = self._objects.of(kinds.VOLUME_CLAIM)
        taken = {obj.get(str, "spec.volumeName", "") for obj in claims}
        kept, available = defaultdict(list), defaultdict(list)
        for each in sorted(map(PersistentVolume.of, self._objects.of(kinds.VOLUME))):
            if ref := each.spec.claim_ref:
                if each.obj.at("status.phase") not in ("Released", "Failed"):
                    kept[ref.namespace, ref.name].append(each)
            elif each.is_available and each.name not in taken:
                name = each.obj.meta.annotations.get(BETA_CLASS, each.spec.storage_class_name)
                available[name].append(each)
        return kept, available


def storage_in(obj: Object, field: str, quantities: Quantities | None) -> int:
    return read_amount(obj, f"{field}.storage", MEMORY, (quantities or {}).get("storage", 0))


def _in_zones(key: str, value: str) -> list[tuple[Requirement, ...]]:
    """The ways for a node to match. One that lacks a beta label may have its successor."""
    zones = tuple(each.strip() for each in value.split("__"))
    ways: list[tuple[Requirement, ...]] = [(Requirement(key, "In", zones),)]
    if (successor := key.replace(_BETA_TOPOLOGY, _TOPOLOGY)) != key:
        ways.append((Requirement(key, "DoesNotExist"), Requirement(successor, "In", zones)))
    return ways
