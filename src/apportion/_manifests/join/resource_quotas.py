"""What each ResourceQuota has used, once the join knows whose Pods they are."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from apportion._files.schema import Count
from apportion._manifests import kinds
from apportion._manifests.join.objects import JoinedWork
from apportion._manifests.join.pods import ClusterPods
from apportion._manifests.pods.bound import PodObject
from apportion._model.frozen import FrozenMap
from apportion._model.quantities import Amounts
from apportion._model.resource_quotas import ResourceQuota

_Sums = defaultdict[str, Counter[str]]


def read_quotas(pods: ClusterPods, work: Iterable[JoinedWork]) -> Iterator[ResourceQuota]:
    """`status.used` counts too, since the input may lack some Pods. `work` is the cluster's own."""
    env = pods.env
    if not (quotas := env.templates.admission.quotas.by_namespace):
        return
    shown: _Sums = defaultdict(Counter)
    gone: _Sums = defaultdict(Counter)
    by_owner: dict[str, _Sums] = defaultdict(lambda: defaultdict(Counter))
    for obj in env.cluster_objects.of(kinds.POD):
        for key, amounts in pods.charges(PodObject.of(obj)) if obj.namespace in quotas else ():
            shown[key].update(amounts)
            if obj.ref in pods.deleted or obj.meta.deletion_timestamp:
                gone[key].update(amounts)
            elif owner := pods.owners.get(obj.ref):
                by_owner[key][owner].update(amounts)
    unseen = _unseen(work)
    for quota in (each for listed in quotas.values() for each in listed):
        key = quota.obj.path
        own = shown[key] + env.templates.admission.quotas.of_claims(quota, env.cluster_objects)
        used = (own | (Counter(quota.recorded) - unseen[key])) - gone[key]
        used_by = FrozenMap({owner: Amounts(each) for owner, each in by_owner[key].items()})
        yield ResourceQuota(key, quota.hard, Amounts(used), used_by)


def _unseen(work: Iterable[JoinedWork]) -> _Sums:
    """What the Pods count for that a job's status shows and the input lacks. They are planned."""
    sums: _Sums = defaultdict(Counter)
    for joined in work:
        job = joined.job
        if job and len(job.pod_sets) == 1 and not joined.objects.pods:
            made = job.obj.get(Count, "status.replicas", 0) or job.obj.get(
                Count, "status.active", 0
            )
            for key, amounts in job.pod_sets[0].template.charges if made else ():
                sums[key].update({name: amount * made for name, amount in amounts.items()})
    return sums
