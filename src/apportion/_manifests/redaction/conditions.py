"""What is kept of conditions. A message may quote anything, unless a scheduler wrote it."""

from typing import Any

from apportion._files.schema import Raw
from apportion._manifests.redaction.masks import masked, scalars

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


def pod_conditions(conditions: Any) -> list[Raw]:
    return [
        masked(each, _MESSAGES if _is_unschedulable(each) else _STATES)
        for each in _mappings(conditions)
    ]


def binding_conditions(conditions: Any) -> list[Raw]:
    return [
        masked(each, _MESSAGES if _is_unschedulable(each) else REASONS)
        for each in _mappings(conditions)
    ]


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
    return [masked(each, waiting if _waits(each) else REASONS) for each in given]


def _waits(condition: Raw) -> bool:
    return (condition.get("type"), condition.get("status")) == ("QuotaReserved", "False")


def _is_unschedulable(condition: Raw) -> bool:
    return (condition.get("type"), condition.get("reason")) in _UNSCHEDULABLE


def _mappings(items: Any) -> list[Raw]:
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []
