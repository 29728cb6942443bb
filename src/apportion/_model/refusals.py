"""Why a cluster would not create a pod, or would not try to find it a node."""

from apportion._model.reasons import Reason
from apportion._model.text import counted


class MissingClass(Reason, frozen=True, tag="missing-class"):
    MESSAGE = "its pods are not created: there is no {kind} {name}"

    kind: str
    name: str

    def heading(self) -> str:
        return f"the {self.kind} does not exist"


class MissingSchedulePriority(Reason, frozen=True, tag="missing-schedule-priority"):
    HEADING = "the policy's PriorityClass does not exist"
    MESSAGE = "Karmada makes no binding: it cannot find the PriorityClass {name} of policy {policy}"

    name: str
    policy: str


class LimitRangeBreached(Reason, frozen=True, tag="limit-range"):
    HEADING = "a LimitRange forbids the pods"
    MESSAGE = "its pods are not created: {problem}"

    limit_range: str
    resource: str
    problem: str


class ResourceQuotaExceeded(Reason, frozen=True, tag="resource-quota"):
    HEADING = "a ResourceQuota is used up"
    MESSAGE = (
        "ResourceQuota {quota} refuses the next {refused}: it needs {requested} of {resource},"
        " and {used} of {hard} is used"
    )

    quota: str
    resource: str
    requested: str
    used: str
    hard: str
    refused: str = "pod"  # or the kind of the job itself


class ResourceUnstated(Reason, frozen=True, tag="resource-unstated"):
    HEADING = "a ResourceQuota needs a request or limit that the pods lack"
    MESSAGE = (
        "its pods are not created: under ResourceQuota {quota} each container needs {resource}"
    )

    quota: str
    resource: str


class SchedulingGated(Reason, frozen=True, tag="scheduling-gated"):
    HEADING = "the pods have a scheduling gate"
    MESSAGE = "its pods wait until the scheduling gate {gate} is lifted"

    gate: str


class ClaimUnusable(Reason, frozen=True, tag="claim-unusable"):
    HEADING = "a PersistentVolumeClaim cannot be used"
    MESSAGE = "its PersistentVolumeClaim {claim} {problem}"

    claim: str
    problem: str


class ResourceClaimUnusable(Reason, frozen=True, tag="resource-claim-unusable"):
    HEADING = "a resource claim cannot be used"
    MESSAGE = "its {kind} {name} {problem}"

    kind: str  # ResourceClaim or ResourceClaimTemplate
    name: str
    problem: str


class PodGroupIncomplete(Reason, frozen=True, tag="pod-group-incomplete"):
    HEADING = "too few pods of the PodGroup can start"

    pod_group: str
    min_member: int
    able: int  # its pods that run, or would get a node
    blocked_by: Reason | None = None  # what stops the next

    def __str__(self) -> str:
        why = f"; {self.blocked_by}" if self.blocked_by else ""
        return (
            f"PodGroup {self.pod_group} starts only with {self.min_member:,} pods,"
            f" and can have {self.able:,}{why}"
        )


class MissingPodGroup(Reason, frozen=True, tag="missing-pod-group"):
    HEADING = "the PodGroup does not exist"
    MESSAGE = "its pods wait for PodGroup {pod_group}, which does not exist"

    pod_group: str


class RolloutStuck(Reason, frozen=True, tag="rollout-stuck"):
    outdated: int  # Pods of earlier revisions that stay
    blocked_by: Reason  # what stops the next pod

    def heading(self) -> str:
        return f"the rollout is stuck: {self.blocked_by.heading()}"

    def __str__(self) -> str:
        return f"the rollout is stuck with {counted(self.outdated, 'old pod')}: {self.blocked_by}"


class DispatchingSuspended(Reason, frozen=True, tag="dispatching-suspended"):
    HEADING = "dispatching is suspended"
    MESSAGE = "it is placed in {cluster}, but dispatching to that cluster is suspended"
    cluster: str


class NameConflict(Reason, frozen=True, tag="name-conflict"):
    HEADING = "the member has its own object of that name"
    MESSAGE = (
        "{cluster} has its own {kind} of that name, which Karmada leaves alone"
        " unless conflictResolution is Overwrite"
    )
    cluster: str
    kind: str


# The reasons that the facts about nodes do not show.
Refusal = (
    DispatchingSuspended
    | NameConflict
    | ClaimUnusable
    | LimitRangeBreached
    | MissingClass
    | MissingPodGroup
    | PodGroupIncomplete
    | ResourceClaimUnusable
    | ResourceQuotaExceeded
    | ResourceUnstated
    | RolloutStuck
    | SchedulingGated
)
