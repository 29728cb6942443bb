"""A StatefulSet's replicas, each of which keeps the claims of its ordinal."""

from collections.abc import Iterable
from itertools import groupby

from apportion._files.schema import Count, Raw
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.apps import claim_templates, with_claims
from apportion._manifests.jobs.job import Job
from apportion._manifests.join.objects import WorkObjects
from apportion._manifests.kinds import STORAGE_CLASS
from apportion._model.pods import PodTemplate, UnboundPods

_NO_CLASSES = (
    "the input has no StorageClass, so new replicas' volumes are ignored when nodes are chosen"
)


class Ordinals:
    def __init__(self, job: Job, env: Environment) -> None:
        self._job, self._env, self._claims = job, env, claim_templates(job.obj)

    def template(self, pod: str) -> PodTemplate:
        """Of the pod that is made under a name. Claims that do not exist are made with it."""
        obj, plain = self._job.obj, self._job.pod_sets[0].template
        names = {name: f"{name}-{pod}" for name in self._claims}
        volumes = self._env.templates.volumes
        existing = {
            n: claim for n, claim in names.items() if volumes.has_claim(obj.namespace, claim)
        }
        if not existing:
            return plain
        raw = with_claims(obj, obj.decode(Raw, "spec.template"), existing)
        return self._env.template(obj, "spec.template", raw, pinned=plain.requirements.pinned).pod

    def by_ordinal(
        self, objects: WorkObjects, pending: Iterable[UnboundPods]
    ) -> tuple[UnboundPods, ...]:
        """Its pending Pods and its missing ones, up to the last that has claims of its own."""
        obj, (pod_set,) = self._job.obj, self._job.pod_sets
        pods = {name: (each.template, each.is_final) for each in pending for name in each.names}
        first = obj.get(Count, "spec.ordinals.start", 0)
        volumes = self._env.templates.volumes
        claimed = (volumes.ordinals(obj.namespace, f"{name}-{obj.name}") for name in self._claims)
        last = max((n for each in claimed for n in each if n < first + pod_set.count), default=-1)
        for ordinal in range(first, last + 1):
            pod = objects.pods.get(name := f"{obj.name}-{ordinal}")
            if pod is None or pod.leaving or (pod.is_pending and name not in pods):
                pods[name] = self.template(name), False
        is_missing = len(objects.pods.keys() | pods.keys()) < pod_set.count
        if self._claims and is_missing and STORAGE_CLASS not in self._env.cluster_objects.kinds:
            self._env.warnings.append(obj.warning("spec.volumeClaimTemplates", _NO_CLASSES))
        names = sorted(pods, key=lambda name: (len(name), name))
        return tuple(
            UnboundPods(pod_set.name, template, tuple(equal), is_final)
            for (template, is_final), equal in groupby(names, key=pods.__getitem__)
        )
