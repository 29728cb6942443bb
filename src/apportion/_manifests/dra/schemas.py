"""The fields of resource.k8s.io that are read, in v1, v1beta2 and v1beta1."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from apportion._files.schema import Quantity, Schema
from apportion._manifests.values import DeviceSelector, NodeSelector, TolerationSpec
from apportion._model.frozen import EMPTY

_Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class DeviceClassSpec(Schema, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class DeviceTaint(Schema, frozen=True):
    key: str
    value: str = ""
    effect: str = "None"


class Attribute(Schema, frozen=True):
    """With none of these, it is a list."""

    number: _Int64 | None = field(name="int", default=None)
    flag: bool | None = field(name="bool", default=None)
    string: str | None = None
    version: str | None = None


class _Range(Schema, frozen=True):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity = 0


class _RequestPolicy(Schema, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: _Range = _Range()


class DeviceCapacity(Schema, frozen=True):
    value: Quantity
    request_policy: _RequestPolicy = _RequestPolicy()


class _Counter(Schema, frozen=True):
    value: Quantity


class _Counters(Schema, frozen=True):
    name: str = ""  # in `sharedCounters`
    counter_set: str = ""  # in `consumesCounters`
    counters: dict[str, _Counter] = EMPTY


class NodeAccess(Schema, frozen=True):
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False


class DeviceFields(NodeAccess, frozen=True):
    attributes: dict[str, Attribute] = EMPTY
    capacity: dict[str, DeviceCapacity] = EMPTY
    consumes_counters: tuple[_Counters, ...] = ()
    taints: tuple[DeviceTaint, ...] = ()
    allow_multiple_allocations: bool = False
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    node_allocatable_resource_mappings: Any = None


class _Device(DeviceFields, frozen=True, kw_only=True):
    name: str
    basic: DeviceFields | None = None  # where v1beta1 has the other fields


class _Pool(Schema, frozen=True):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class ResourceSliceSpec(NodeAccess, frozen=True, kw_only=True):
    driver: str
    pool: _Pool
    per_device_node_selection: bool = False
    devices: tuple[_Device, ...] = ()
    shared_counters: tuple[_Counters, ...] = ()


class _TaintedDevices(Schema, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""  # this and the next went in Kubernetes 1.35
    selectors: tuple[DeviceSelector, ...] = ()


class DeviceTaintRuleSpec(Schema, frozen=True):
    taint: DeviceTaint
    device_selector: _TaintedDevices | None = None  # None selects no device


class _CapacityRequests(Schema, frozen=True):
    requests: dict[str, Quantity] = EMPTY


class ExactRequest(Schema, frozen=True):
    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: Literal["", "ExactCount", "All"] = ""
    count: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0  # 0 stands for the default, 1
    admin_access: bool = False
    tolerations: tuple[TolerationSpec, ...] = ()
    capacity: _CapacityRequests = _CapacityRequests()

    @property
    def wanted(self) -> int:
        """How many devices, or 0 for all."""
        return 0 if self.allocation_mode == "All" else self.count or 1


class ClaimRequest(ExactRequest, frozen=True):
    """In v1beta1 it has the fields of `exactly` itself."""

    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()


class _Constraint(Schema, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(Schema, frozen=True):
    requests: tuple[ClaimRequest, ...] = ()
    constraints: tuple[_Constraint, ...] = ()
    config: Any = None


class AllocatedDevice(Schema, frozen=True):
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    consumed_capacity: dict[str, Quantity] = EMPTY


class _Results(Schema, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()


class _Allocation(Schema, frozen=True):
    devices: _Results = _Results()
    node_selector: NodeSelector | None = None


class _Consumer(Schema, frozen=True):
    resource: str = "pods"
    name: str = ""


class ClaimStatus(Schema, frozen=True):
    allocation: _Allocation | None = None
    reserved_for: tuple[_Consumer, ...] = ()
