"""An owner's reaction to the eviction of some of its Pods."""

from collections.abc import Sequence

from msgspec import Struct

from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.objects import Object, Ref
from apportion._model.disruptions import RetriesExhausted
from apportion._model.errors import Cause
from apportion._model.reasons import Reason

Pods = Sequence[Object]


class Doubt(Struct, frozen=True):
    """Why the input cannot tell whether evicted Pods come back."""

    message: str
    cause: Cause = "not-modelled"
    get: str = ""  # what `kubectl get` must list to settle it


class EvictedPods(Struct, frozen=True):
    """Pods of one piece of work that are evicted in one cluster."""

    pods: Pods
    running: Pods  # all of the work's there, these included
    root: Object | None
    objects: ClusterObjects

    def labelled(self, label: str) -> Pods:
        """The running Pods that share a label's value with an evicted one."""
        values = {pod.meta.labels.get(label) for pod in self.pods}
        return [pod for pod in self.running if pod.meta.labels.get(label) in values]


class Reaction(Struct, frozen=True):
    """By default each evicted Pod is made again, and nothing else happens."""

    deleted: Pods = ()  # these leave their nodes too
    restarted: Pods = ()  # these keep their nodes, but start their work again
    loss: Reason | None = None
    abandoned: Pods = ()  # with a loss, those that are not made again. None means that all ends
    doubt: Doubt | None = None
    notes: tuple[str, ...] = ()

    @property
    def ends(self) -> bool:
        return self.loss is not None and not self.abandoned

    def __or__(self, other: "Reaction") -> "Reaction":
        """Both, as for the Pods of two Jobs in one JobSet."""
        if self.ends or other.ends:
            return self if self.ends else other
        return Reaction(
            (*self.deleted, *other.deleted),
            (*self.restarted, *other.restarted),
            self.loss or other.loss,
            (*self.abandoned, *other.abandoned),
            self.doubt or other.doubt,
            tuple(dict.fromkeys((*self.notes, *other.notes))),
        )


def retrying(obj: Object, field: str, limit: int, used: int, needed: int = 1) -> Reaction:
    """That of an owner which fails once its failures exceed a limit."""
    if used + needed > limit:
        return Reaction(loss=RetriesExhausted(obj.subject, field, limit, used, needed))
    return Reaction(notes=(f"it uses {needed:,} of the {limit - used:,} left of its {field}",))


def restarting(evicted: EvictedPods) -> Reaction:
    """That of an owner which deletes all its Pods, and makes them again."""
    return Reaction(deleted=evicted.running)


def absent(ref: Ref) -> Reaction:
    group, kind, _, name = ref
    listed = f"{kind.lower()}s" + ("" if group == "batch" else f".{group}")
    message = f"the input lacks the {kind} {name}, which says whether an evicted Pod is made again"
    return Reaction(doubt=Doubt(message, "not-dumped", f"{listed} -A"))
