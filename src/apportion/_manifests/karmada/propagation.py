"""What Karmada's controller copies into a binding from the job and its policy."""

from msgspec.structs import replace

from apportion._files.schema import Raw
from apportion._manifests.karmada.bindings import GROUP, BindingSpec
from apportion._manifests.karmada.interpreters import ReplicaCount
from apportion._manifests.karmada.placements import read_placement, write_placement
from apportion._manifests.karmada.policies import Policies, PropagationPolicy, claimant
from apportion._manifests.karmada.requirements import as_bound, read_requirements, write_shape
from apportion._manifests.objects import Object
from apportion._model.clusters import Binding


def new_binding(job: Object, binding: Binding, policy: PropagationPolicy) -> Object:
    """The binding object of work that a policy has taken, not yet scheduled."""
    namespace = {"namespace": job.namespace} if job.namespace else {}
    resource = {"apiVersion": job.api_version, "kind": job.kind, **namespace, "name": job.name}
    spec: Raw = {"resource": resource | ({"uid": job.meta.uid} if job.meta.uid else {})}
    if binding.replicas:
        spec["replicas"] = binding.replicas
    if binding.requirements:
        spec["replicaRequirements"] = write_shape(binding.requirements)
    spec["placement"] = write_placement(policy.read.spec)
    spec["schedulerName"] = _scheduler(policy.spec.scheduler_name)
    name = f"{job.name}-{job.kind}".replace(":", ".").lower()
    raw = {
        "apiVersion": f"{GROUP}/v1alpha2",
        "kind": "ResourceBinding" if job.namespace else "ClusterResourceBinding",
        "metadata": {"name": name, **namespace, "annotations": policy.claim},
        "spec": spec,
    }
    return Object.of(replace(job.document, value=raw))


def refresh_binding(
    obj: Object, job: Object | None, count: ReplicaCount | None, policies: Policies
) -> Object:
    """A binding object as it will be once Karmada has seen the job's size and the policy.

    Without a count, the binding's own figures stand. An object that is up to date comes back as
    it is.
    """
    spec = obj.decode(BindingSpec, "spec")
    changes = _resized(obj, spec, count) if count else {}
    policy = _policy(obj, job, policies)
    # A lazy policy's edits wait for the next change to the job.
    if policy and (changes or policy.spec.activation_preference != "Lazy"):
        if spec.placement is None or policy.read.spec != read_placement(obj, spec.placement).spec:
            changes["placement"] = write_placement(policy.read.spec)
        if _scheduler(policy.spec.scheduler_name) != _scheduler(spec.scheduler_name):
            changes["schedulerName"] = _scheduler(policy.spec.scheduler_name)
    return obj.with_part("spec", **changes) if changes else obj


def _scheduler(name: str) -> str:
    return name or "default-scheduler"


def _resized(obj: Object, spec: BindingSpec, count: ReplicaCount) -> Raw:
    replicas, requirements = count
    changes: Raw = {} if replicas == spec.replicas else {"replicas": replicas or None}
    if read_requirements(obj, spec.replica_requirements) != (
        requirements and as_bound(requirements)
    ):
        changes["replicaRequirements"] = requirements and write_shape(requirements)
    return changes


def _policy(obj: Object, job: Object | None, policies: Policies) -> PropagationPolicy | None:
    """The policy to copy from. If the input lacks the binding's own, there is none to trust."""
    claimed_by = claimant(obj.meta.annotations) or (claimant(job.meta.annotations) if job else None)
    own = policies.named(claimed_by) if claimed_by else None
    return policies.policy_for(job, claimed_by) if job and (own or not claimed_by) else own
