"""Finding the Pod, queue or node that a name given to `explain` means."""

from collections.abc import Iterator
from difflib import get_close_matches

from msgspec import Struct
from msgspec.structs import replace

from apportion._analysis.target import ExplainTarget, targets_by_key
from apportion._manifests import Fleet
from apportion._model.errors import InputError
from apportion._model.events import Put
from apportion._model.nodes import Node
from apportion._model.outcome import node_name, scoped
from apportion._model.packing import pod_key
from apportion._model.pods import Pod
from apportion._model.queues import ClusterQueue, LocalQueue
from apportion._model.work import Work

_MOST_SUGGESTED = 5
_SHORT_KINDS = {
    "pod": ("po",),
    "node": ("no",),
    "clusterqueue": ("cq", "queue"),
    "localqueue": ("lq", "queue"),
}


class _Named(Struct, frozen=True):
    cluster: str
    namespace: str
    kind: str
    name: str
    subject: ExplainTarget | Put

    @property
    def key(self) -> str:
        if self.kind == "node":
            return f"node/{node_name(self.cluster, self.name)}"
        return scoped(self.cluster, "/".join(filter(None, (self.namespace, self.kind, self.name))))

    def is_in(self, member: str, scope: list[str]) -> bool:
        """Whether each word before its name is its kind, its namespace or a node's cluster."""
        within = self.cluster if self.kind == "node" else self.namespace
        words = {self.kind, f"{self.kind}s", *_SHORT_KINDS[self.kind], within}
        return member in ("", self.cluster) and all(each.lower() in words for each in scope)


def find_subject(text: str, fleet: Fleet) -> ExplainTarget | Put | None:
    """The work that a Pod belongs to, or else the queue, the node or the Pod of no work."""
    member, _, path = text.rpartition(":")
    *scope, name = path.split("/")
    in_scope = {each.key: each for each in _named(fleet) if each.is_in(member, scope)}
    found = [each for _, each in sorted(in_scope.items()) if each.name == name]
    if {each.kind for each in found} == {"clusterqueue", "localqueue"}:
        found = [each for each in found if each.kind == "clusterqueue"]
    found = [each for each in found if not each.cluster] or found
    if len(found) > 1:
        keys = ", ".join(each.key for each in found[:_MOST_SUGGESTED])
        raise InputError(f"{text!r} could mean {keys}; give the whole key")
    if not found and (kind := next((each for each in scope if each in _SHORT_KINDS), None)):
        keys_by_name = {each.name: key for key, each in in_scope.items()}
        near = [keys_by_name[each] for each in get_close_matches(name[:253], keys_by_name)]
        hint = f"; did you mean {', '.join(near)}?" if near else ""
        what = "Pod that waits or runs" if kind == "pod" else kind
        raise InputError(f"the input has no {what} named {name!r}{hint}")
    return found[0].subject if found else None


def submitted_work(fleet: Fleet) -> list[str]:
    """The keys of the work that only `--with` has."""
    added = {each for each, old in fleet.fleet_objects.replaced.items() if old is None}
    return sorted(
        each.work.key
        for each in (fleet.join.all_work() if added else ())
        if (each.objects.cluster, each.objects.ref) in added
    )


def _named(fleet: Fleet) -> Iterator[_Named]:
    """A Pod may come twice, and the later knows more."""
    targets = targets_by_key(fleet.events, {})
    for joined in fleet.join.all_work():
        for each in joined.objects.pods.values() if len(joined.objects.joined) < 2 else ():
            if each.is_pending:
                obj = each.obj
                yield _pod(obj.cluster, obj.namespace, obj.name, ExplainTarget(joined.work.key))
    for event in fleet.events:
        match value := event.value:
            case ClusterQueue() | Node():
                yield _Named(event.cluster, "", type(value).__name__.lower(), value.name, event)
            case LocalQueue():
                yield _Named(event.cluster, value.namespace, "localqueue", value.name, event)
            case Pod() if target := targets.get(value.owner):
                yield _pod(event.cluster, value.template.namespace, value.name, target)
            case Pod():
                namespace = pod_key(value).partition("/")[0]
                yield _Named(event.cluster, namespace, "pod", value.name, event)
            case Work():
                for owner, groups in value.pods.items():
                    target = targets.get(owner, ExplainTarget(value.key))
                    cluster = owner.rpartition(":")[0]
                    for group in groups:
                        namespace = group.template.namespace
                        yield from (_pod(cluster, namespace, name, target) for name in group.names)


def _pod(cluster: str, namespace: str, name: str, target: ExplainTarget) -> _Named:
    key = scoped(cluster, f"{namespace}/pod/{name}")
    return _Named(cluster, namespace, "pod", name, replace(target, pod=key))
