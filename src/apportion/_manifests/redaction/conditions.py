"""What is kept of conditions. Messages may quote anything, so only a scheduler's are kept."""

from functools import partial
from typing import Any

from apportion._files.schema import Raw
from apportion._manifests.pods.resizes import RESIZE_PENDING
from apportion._manifests.redaction.masks import Fields, masked, scalars

_STATES = scalars("type", "status")
# For Kueue's and Karmada's objects, whose reasons are single words and whose times are read.
REASONS = _STATES | scalars("reason", "lastTransitionTime", "observedGeneration")
_MESSAGES = REASONS | scalars("message")

# Under their other reasons, the schedulers pass on the errors of plugins and estimators.
_UNSCHEDULABLE = (
    ("PodScheduled", "Unschedulable"),
    ("PodScheduled", "SchedulingGated"),
    ("Scheduled", "NoClusterFit"),
    ("Scheduled", "Unschedulable"),
)
_KUEUES_EVICTIONS = ("Preempted", "PodsReadyTimeout")


def states(conditions: Any) -> Any:
    return masked(conditions, _STATES)


def heartbeats(conditions: Any) -> Any:
    """A node's, whose times tell how long the Pods had run when the snapshot was taken."""
    return masked(conditions, _STATES | scalars("lastHeartbeatTime"))


def _with_unschedulable_messages(usual: Fields, conditions: Any) -> list[Raw]:
    return [masked(c, _MESSAGES if _is_unschedulable(c) else usual) for c in _mappings(conditions)]


def pod_conditions(conditions: Any) -> list[Raw]:
    """The reason for which a resize waits tells whether the Pod holds its new requests."""
    given = _mappings(conditions)
    kept = _with_unschedulable_messages(_STATES, given)
    return [
        masked(each, _STATES | scalars("reason")) if each.get("type") == RESIZE_PENDING else usual
        for each, usual in zip(given, kept, strict=True)
    ]


binding_conditions = partial(_with_unschedulable_messages, REASONS)


def workload_conditions(conditions: Any) -> list[Raw]:
    """Kueue copies an eviction's message, which may quote an admission check, to QuotaReserved."""
    given = _mappings(conditions)
    may_quote = any(
        each.get("type") in ("Evicted", "DeactivationTarget", "Finished")
        and each.get("status") == "True"
        and each.get("reason") not in _KUEUES_EVICTIONS
        for each in given
    )
    waiting = REASONS if may_quote else _MESSAGES
    pending = {"type": "QuotaReserved", "status": "False"}.items()
    return [masked(each, waiting if pending <= each.items() else REASONS) for each in given]


def _is_unschedulable(condition: Raw) -> bool:
    return (condition.get("type"), condition.get("reason")) in _UNSCHEDULABLE


def _mappings(items: Any) -> list[Raw]:
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []
