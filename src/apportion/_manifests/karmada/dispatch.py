"""What stands between a binding and the copy that a member gets."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from apportion._manifests import kinds
from apportion._manifests.karmada.bindings import BindingStatus, Suspension
from apportion._manifests.karmada.overrides import Overridden, OverridePolicy, Overrides
from apportion._manifests.objects import Object
from apportion._model.clusters import Binding

CONFLICT_RESOLUTION = "work.karmada.io/conflict-resolution"
_MANAGED = "karmada.io/managed"
_RETAIN_REPLICAS = "resourcetemplate.karmada.io/retain-replicas"


class Dispatch(Struct, frozen=True):
    """Of one propagated object."""

    root: Object  # if the input has only its binding, something that has its name
    source: Object | None  # its binding, if that exists
    binding: Binding
    suspension: Suspension
    conflict_resolution: str
    _overrides: Overrides
    policies: Sequence[OverridePolicy]
    is_override_edited: bool  # by a what-if, so that the copies may be out of date
    retained_by: Object | None  # a script or webhook that decides what a member keeps

    @property
    def retains_replicas(self) -> bool:
        """Whether a member's copy keeps its own number of replicas, once it exists."""
        is_deployment = self.root.group_kind == kinds.DEPLOYMENT
        return is_deployment and self.root.meta.labels.get(_RETAIN_REPLICAS) == "true"

    def is_suspended(self, member: str) -> bool:
        named = self.suspension.dispatching_on_clusters.cluster_names
        return self.suspension.dispatching or member in named

    def conflicts_with(self, own: Object) -> bool:
        """Whether a member's object of the same name is its own, and Karmada leaves it alone."""
        asked = self.root.meta.annotations.get(CONFLICT_RESOLUTION)
        resolution = asked if asked in ("overwrite", "abort") else self.conflict_resolution.lower()
        if resolution == "overwrite" or own.meta.labels.get(_MANAGED) == "true":
            return False
        # A copy that was written by hand lacks the label too, so one that is placed needs more.
        if own.cluster not in self.binding.previous or self.source is None:
            return True
        conditions = self.source.decode(BindingStatus, "status").conditions
        is_refused = any(
            (each.type, each.status) == ("FullyApplied", "False") for each in conditions
        )
        placed_at = self.root.meta.creation_timestamp
        return is_refused or "" < own.meta.creation_timestamp < placed_at

    def overridden(self, member: str) -> Overridden:
        return self._overrides.apply(self.policies, self.root, member)

    def suspended_in(self, members: Iterable[str]) -> list[str]:
        """Those of the members that it is or may be placed in, and is not sent to."""
        is_settled = self.binding.skip_reason or self.binding.previous
        return sorted(filter(self.is_suspended, self.binding.previous if is_settled else members))
