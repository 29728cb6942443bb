"""Packing a gang on the nodes that an earlier plan gave it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from apportion._model.packing import Gang, Packing, PendingPods
from apportion._model.workloads import AssumedPods
from apportion._pack.cache import NodeCache
from apportion._pack.gangs import hardest_first, merged
from apportion._pack.pod_set import PodSetPacker, strategy_for


def pack(
    cache: NodeCache,
    owner: str,
    gang: Gang,
    assumed: Iterable[AssumedPods],
    packer_for: Callable[[PendingPods], PodSetPacker],
) -> Packing | None:
    """None, with nothing changed, unless all the pods fit there."""
    if not (pod_sets := hardest_first(cache, gang)):
        return None
    left: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by pod set, then by node
    for each in assumed:
        left[each.pod_set][each.node] += each.pods
    for name, counts in left.items():
        if counts.total() > sum(pods.count for pods in pod_sets if pods.pod_set == name):
            counts.subtract(cache.replicas(owner, name))  # some have started since
    before = len(cache.reserved(owner))
    with cache.journal.transaction() as attempt:
        if not all(_reserve(packer_for(pods), left[pods.pod_set]) for pods in pod_sets):
            return None
        if any(pods.domains and cache.unfilled_domains(owner, pods) for pods in pod_sets):
            return None
        attempt.commit()
    return Packing(merged(cache.reserved(owner)[before:]), strategy=strategy_for(gang, pod_sets[0]))


def _reserve(packer: PodSetPacker, left: Counter[str]) -> bool:
    """Reserve for a pod set on these nodes, and take its pods off their counts."""
    table, wanted, before = packer.table, packer.pods.count, -1
    rows = {node: row.index for node in left if (row := table.row(node))}
    # Under a spread constraint, pods on one node may be what lets another take more.
    while before < packer.reserved < wanted:
        before = packer.reserved
        for node, at in rows.items():
            fits = table.fits(packer.requirements)
            if packer.filters:
                fits = packer.filters.upper_bound(fits) * packer.filters.allowed()
            most = 1 if packer.is_one_by_one else wanted
            if (count := min(fits.item(at), left[node], most, wanted - packer.reserved)) > 0:
                packer.reserve_on(at, count)
                left[node] -= count
                if packer.template.affinity and packer.reserved == count:
                    packer.reset_filters()  # the first pods settle the domain of the rest
    return packer.reserved == wanted
