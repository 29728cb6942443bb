"""Karmada's manifests, as small as they can be."""

import json

AGGREGATED = {"replicaScheduling": {"replicaDivisionPreference": "Aggregated"}}
DYNAMIC = {"replicaScheduling": {"weightPreference": {"dynamicWeight": "AvailableReplicas"}}}
EVEN = {"replicaScheduling": {"replicaSchedulingType": "Divided"}}
ONE_CLUSTER = {"spreadConstraints": [{"maxGroups": 1}]}
APPLIED = "policy.karmada.io/applied-placement"
DEPLOYMENTS = {"apiVersion": "apps/v1", "kind": "Deployment"}
APIS = {"apps/v1": "Deployment", "batch/v1": "Job", "v1": "ConfigMap"}
APIS |= {"rbac.authorization.k8s.io/v1": "ClusterRole"}


def manifest(api_version, kind, name, meta=None, **body):
    metadata = {"name": name, **(meta or {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def cluster(name, cpu=10, meta=None, **spec):
    status = {
        "apiEnablements": [
            {"groupVersion": v, "resources": [{"kind": k}]} for v, k in APIS.items()
        ],
        "resourceSummary": {"allocatable": {"cpu": cpu, "pods": 1000}},
    }
    return manifest("cluster.karmada.io/v1alpha1", "Cluster", name, meta, spec=spec, status=status)


def node(member, name, cpu):
    meta = {"annotations": {"resource.karmada.io/cached-from-cluster": member}}
    return manifest("v1", "Node", name, meta, status={"allocatable": {"cpu": cpu, "pods": 110}})


def deployment(name="web", replicas=1, cpu=1, **meta):
    container = {"name": "main", "resources": {"requests": {"cpu": cpu}}}
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return manifest("apps/v1", "Deployment", name, {"namespace": "lab", **meta}, spec=spec)


def policy(placement=None, name="all", *, select=None, namespace="lab", meta=None, **spec):
    kind = "PropagationPolicy" if namespace else "ClusterPropagationPolicy"
    spec |= {"resourceSelectors": [DEPLOYMENTS | (select or {})], "placement": placement or {}}
    meta = {"namespace": namespace, **(meta or {})}
    return manifest("policy.karmada.io/v1alpha1", kind, name, meta, spec=spec)


def program(name, *flags):
    """The Deployment of one of Karmada's own programs."""
    obj = deployment(f"karmada-{name}", namespace="karmada-system")
    obj["spec"]["template"]["spec"]["containers"][0]["command"] = [f"/bin/karmada-{name}", *flags]
    return obj


def binding(placement=EVEN, replicas=4, *, on=None, applied=None, meta=None, status=None, **spec):
    """A binding of the Deployment lab/web. With `on`, it has been scheduled to those clusters."""
    meta = {"namespace": "lab", **(meta or {})}
    spec = {
        "resource": DEPLOYMENTS | {"namespace": "lab", "name": "web"},
        "placement": placement,
        "replicas": replicas,
        "replicaRequirements": {"resourceRequest": {"cpu": "1"}},
        **spec,
    }
    if on is not None:
        spec["clusters"] = [{"name": name, "replicas": count} for name, count in on.items()]
        meta["annotations"] = {
            APPLIED: json.dumps(applied or placement),
            **meta.get("annotations", {}),
        }
    body = {"spec": spec} | ({"status": status} if status else {})
    return manifest("work.karmada.io/v1alpha2", "ResourceBinding", "web-deployment", meta, **body)
