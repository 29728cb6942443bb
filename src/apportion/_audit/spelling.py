"""Fields of queues and policies that are a slip of the pen away from one that exists."""

from collections.abc import Iterator

from apportion._audit.findings import Finding
from apportion._audit.setup import FleetSetup
from apportion._manifests import kinds

_KINDS = tuple(f"{kind} " for _, kind in (*kinds.QUEUE_SETTINGS, *kinds.POLICIES, kinds.CLUSTER))


def find(fleet: FleetSetup) -> Iterator[Finding]:
    """The readers have found these. An unknown field that is like no other may just be newer."""
    for warning in fleet.fleet.warnings:
        problem, _, meant = warning.message.partition("; did you mean ")
        if meant and problem.startswith("unknown") and warning.subject.startswith(_KINDS):
            yield Finding(
                "misspelt-field",
                "warning",
                warning.subject,
                f"{warning.field} is not a known field",
                "kubectl refuses the object, and other clients drop the field",
                f"did you mean {meant}",
                warning.field,
            )
