"""The fields of a pod that scheduling reads. Equal values of these read alike."""

from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, field

from apportion._files.schema import Count, Int32, Quantity, Schema
from apportion._manifests.values import (
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    TolerationSpec,
)

Quantities = dict[str, Quantity]
_Port = Annotated[int, Meta(ge=0, le=65535)]
_Positive = Annotated[int, Meta(ge=1, le=2**31 - 1)]
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_Weight = Annotated[int, Meta(ge=0, le=100)]


class FieldWarning(NamedTuple):
    field: str  # of the template
    message: str = ""  # none if the field table has the warning
    lacking: str = ""  # what `kubectl get` must list, if the outcome depends on it
    undecides: bool = False  # the outcome depends on it, although no listing would settle it


class _Sparse(Schema, frozen=True, omit_defaults=True):
    """Encodes without its defaults, which keeps the keys of caches short."""


class Resources(_Sparse, frozen=True):
    requests: Quantities | None = None
    limits: Quantities | None = None


class Port(_Sparse, frozen=True):
    container_port: _Port = 0
    host_port: _Port = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class Container(_Sparse, frozen=True):
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    image: str = ""


class PodAffinityTerm(_Sparse, frozen=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedPodTerm(_Sparse, frozen=True):
    pod_affinity_term: PodAffinityTerm
    weight: _Weight = 0


class WeightedNodeTerm(_Sparse, frozen=True):
    preference: NodeSelectorTerm = NodeSelectorTerm()
    weight: _Weight = 0


class PodAffinity(_Sparse, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[WeightedPodTerm, ...] = field(default=(), name=_PREFERRED)


class NodeAffinity(_Sparse, frozen=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[WeightedNodeTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(_Sparse, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Spread(_Sparse, frozen=True):
    topology_key: str
    max_skew: _Positive = 1
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"] = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: Count = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class ClaimSource(_Sparse, frozen=True):
    claim_name: str = ""


class ClaimSpec(_Sparse, frozen=True):
    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()
    resources: Resources = Resources()
    selector: LabelSelector | None = None
    volume_mode: str = "Filesystem"


class ClaimTemplate(_Sparse, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class EphemeralSource(_Sparse, frozen=True):
    volume_claim_template: ClaimTemplate = ClaimTemplate()


class Volume(_Sparse, frozen=True):
    """Only the sources that can keep a pod from a node."""

    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    aws_elastic_block_store: Any = None
    azure_disk: Any = None
    cinder: Any = None
    gce_persistent_disk: Any = None
    iscsi: Any = None
    rbd: Any = None


class PodClaim(_Sparse, frozen=True):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class ClaimStatuses(Schema, frozen=True):
    """The part of a Pod's status that names the claims made from its templates."""

    resource_claim_statuses: tuple[PodClaim, ...] = ()


class Gate(_Sparse, frozen=True):
    name: str = ""


class PodSpec(_Sparse, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: Quantities | None = None
    runtime_class_name: str = ""
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: Literal["", "Never", "PreemptLowerPriority"] = ""
    scheduler_name: str = ""
    node_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[TolerationSpec, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    host_network: bool = False
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    scheduling_gates: tuple[Gate, ...] = ()
    active_deadline_seconds: int | None = None


class TemplateMetadata(_Sparse, frozen=True):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class TemplateSpec(_Sparse, frozen=True):
    metadata: TemplateMetadata = TemplateMetadata()
    spec: PodSpec = PodSpec()
