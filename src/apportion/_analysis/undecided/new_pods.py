"""What `apportion pack` cannot tell about the pods that it is asked to add."""

from apportion._analysis.undecided.missing import missing_pods
from apportion._manifests import Fleet, kinds
from apportion._manifests.objects import ALL_WORK
from apportion._model.errors import InputWarning
from apportion._model.outcome import node_name
from apportion._model.packing import Packing
from apportion._model.work import Work


def causes_for_new_pods(fleet: Fleet, like: Work | None, packing: Packing) -> list[InputWarning]:
    """Waiting work takes no room here, so only the nodes and the copied pod matter."""
    chosen = {each.node for each in packing.reservations}
    own = fleet.join.work(like.key).objects if like else None

    def applies(cause: InputWarning) -> bool:
        cluster, group, kind, namespace, name = cause.scope
        ref = (group, kind, namespace, name)
        if ref[:2] == kinds.NODE:
            return bool(packing.unplaced) or node_name(cluster, name) in chosen
        if cause.stage not in ("", "any", "pack"):
            return False
        if ref == ALL_WORK or own is None:
            return ref == ALL_WORK
        return (
            ref == (*kinds.NAMESPACE, "", own.ref[2]) or fleet.join.containing(cluster, ref) is own
        )

    causes = {each for each in fleet.warnings if each.cause} | set(missing_pods(fleet))
    return sorted(filter(applies, causes))
