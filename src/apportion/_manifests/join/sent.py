"""The object that each member has of a piece of propagated work, or why it has none."""

from collections.abc import Mapping

from msgspec import Struct

from apportion._manifests import kinds
from apportion._manifests.jobs.job import Job, read_job
from apportion._manifests.join.cluster import ClusterJoin
from apportion._manifests.karmada import Dispatch
from apportion._manifests.objects import Object
from apportion._model.errors import InputError, InputWarning, Stage
from apportion._model.events import HUB
from apportion._model.reasons import Reason
from apportion._model.refusals import DispatchingSuspended, NameConflict


class Sent(Struct, eq=False):
    """It has entries only for the members that do not simply get their share of the hub's."""

    dispatch: Dispatch
    objects: dict[str, Object] = {}
    sized: set[str] = set()  # where the object has its own number of replicas
    withheld: dict[str, Reason] = {}

    @classmethod
    def of(cls, dispatch: Dispatch, job: Job | None, clusters: Mapping[str, ClusterJoin]) -> "Sent":
        sent, hub = cls(dispatch), clusters[HUB].env
        for name, member in clusters.items() if dispatch.policies else ():
            if name != HUB:
                sent._override(member, job)
        if (
            dispatch.suspension.dispatching
            or dispatch.suspension.dispatching_on_clusters.cluster_names
        ):
            names = (obj.name for obj in hub.cluster_objects.of(kinds.CLUSTER))
            sent.withheld = {
                name: DispatchingSuspended(name) for name in clusters if dispatch.is_suspended(name)
            }
            if unseen := [name for name in dispatch.suspended_in(names) if name not in clusters]:
                message = (
                    f"dispatching to {unseen[0]} is suspended, so it has at most an earlier copy"
                )
                sent.doubt(hub.warnings, message)
        return sent

    def leaves_alone(self, own: Object | None) -> bool:
        """Whether a member's object of the same name is its own, and so keeps the work out."""
        if own is None or not self.dispatch.conflicts_with(own):
            return False
        self.withheld[own.cluster] = NameConflict(own.cluster, own.kind)
        return True

    def take_copy(self, copy: Object) -> None:
        """Note what a member's existing copy keeps of its own."""
        name = copy.cluster
        if self.withheld.pop(name, None):
            self.objects[name] = copy
            self.sized.add(name)
        elif self.dispatch.retains_replicas:
            obj = self.objects.get(name, self.dispatch.root)
            self.objects[name] = obj.with_part("spec", replicas=copy.at("spec.replicas"))
            self.sized.add(name)

    def doubt(self, warnings: list[InputWarning], message: str, stage: Stage = "") -> None:
        root, source = self.dispatch.root, self.dispatch.source
        warnings.append((source or root).undecided("", message, stage=stage))

    def _override(self, member: ClusterJoin, job: Job | None) -> None:
        root, warnings = self.dispatch.root, member.env.warnings
        result = self.dispatch.overridden(member.name)
        if not (job or root.group_kind == kinds.DAEMON_SET):
            for policy in result.by[:1]:
                self.doubt(
                    warnings, f"{policy.subject} changes it, and its pods cannot be read", "pack"
                )
        elif result.failure:
            policy, path = result.failure
            problem = f"{policy.subject} patches {path}, which it lacks"
            self.doubt(warnings, f"{problem}; Karmada then sends nothing to {member.name}")
        elif result.obj is not root:
            try:
                is_resized = job and read_job(result.obj, member.env).pods != job.pods
            except InputError as error:
                self.doubt(
                    warnings,
                    f"its overrides for {member.name} make {error.field} invalid: {error.problem}",
                )
                return
            self.objects[member.name] = result.obj
            if is_resized or result.sets_replicas:
                self.sized.add(member.name)
