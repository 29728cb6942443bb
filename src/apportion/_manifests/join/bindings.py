"""The binding of a piece of work: the one that exists, or the one that a policy would make."""

from msgspec.structs import replace

from apportion._manifests import karmada
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.job import Job
from apportion._manifests.join.objects import WorkObjects
from apportion._manifests.join.reader import ObjectReader
from apportion._manifests.objects import Object
from apportion._model.clusters import Binding

_NOT_COUNTED = "Karmada counts no replicas, so it goes whole to each chosen cluster, fit or not"


class BindingJoin:
    def __init__(self, hub: Environment, policies: karmada.Policies, reader: ObjectReader) -> None:
        self._warnings, self._policies, self._reader = hub.warnings, policies, reader
        self._interpreters = karmada.Interpreters(hub)

    def binding(
        self, objects: WorkObjects, job: Job | None, key: str
    ) -> tuple[Binding | None, Object | None]:
        """The binding, and the object that it is written from."""
        root, source = objects.root, objects.binding
        if source:
            if (root or self._policies) and self._reader.predicts:
                version = karmada.resource_of(source).api_version
                count = self._interpreters.recount(root, job, version) if root else None
                source = karmada.refresh_binding(source, root, count, self._policies)
            binding = self._reader.binding(source, key if root else source.key)
        elif root and (policy := self._policies.policy_for(root)):
            binding = policy.binding_for(root, key, *self._interpreters.count(root, job))
            is_divided = binding.placement.division != "duplicated"
            if is_divided and not binding.replicas and job and job.pods:
                self._warnings.append(root.warning("kind", _NOT_COUNTED))
        else:
            return None, None
        return binding and self._with_revision(binding), source or root

    def _with_revision(self, binding: Binding) -> Binding:
        revision = self._interpreters.revision(binding.api_version, binding.kind)
        return binding if revision == binding.revision else replace(binding, revision=revision)
