"""A small sound fleet, and edits to it."""

from tests.builders import GPU, KUEUE, flavor, manifest, node

POLICY_API = "policy.karmada.io/v1alpha1"
JOBS = {"apiVersion": "batch/v1", "kind": "Job"}


def cluster_queue(name, quotas, **spec):
    """`quotas` has, by flavor, a nominal quota of GPUs or the whole entry."""
    flavors = [
        {
            "name": each,
            "resources": [{"name": GPU} | (q if type(q) is dict else {"nominalQuota": q})],
        }
        for each, q in quotas.items()
    ]
    groups = [{"coveredResources": [GPU], "flavors": flavors}]
    spec = {"namespaceSelector": {}, "resourceGroups": groups} | spec
    return manifest(KUEUE, "ClusterQueue", name, spec=spec)


def local_queue(namespace, target, name="main", **spec):
    spec["clusterQueue"] = target
    return manifest(KUEUE, "LocalQueue", name, metadata={"namespace": namespace}, spec=spec)


def namespace(name, **labels):
    return manifest("v1", "Namespace", name, metadata={"labels": labels})


def cohort(name, **spec):
    return manifest(KUEUE, "Cohort", name, spec=spec)


def check(name, controller="example.com/check", **body):
    return manifest(KUEUE, "AdmissionCheck", name, spec={"controllerName": controller}, **body)


def topology(name, *levels):
    return manifest(KUEUE, "Topology", name, spec={"levels": [{"nodeLabel": x} for x in levels]})


def propagation(name, *selectors, placement=None, **spec):
    spec |= {"resourceSelectors": list(selectors or [JOBS]), "placement": placement or {}}
    return manifest(POLICY_API, "ClusterPropagationPolicy", name, spec=spec)


def on(*clusters):
    return {"clusterAffinity": {"clusterNames": list(clusters)}}


def research(quota=8, **spec):
    return cluster_queue("research", quota if type(quota) is dict else {"a100": quota}, **spec)


def sound():
    return [
        flavor("a100", nodeLabels={"gpu": "a100"}),
        research(),
        local_queue("default", "research"),
        namespace("default", team="ml"),
        *(node(name, 4, labels={"gpu": "a100"}) for name in ("n1", "n2")),
    ]


def edited(objects, *changes, without=()):
    """The objects with others put in their place or beside them, less some kinds or names."""

    def identity(obj):
        metadata = obj["metadata"]
        return (
            obj["kind"],
            metadata["name"],
            metadata.get("namespace"),
            str(metadata.get("annotations")),
        )

    kept = [o for o in objects if o["kind"] not in without and o["metadata"]["name"] not in without]
    return list({identity(obj): obj for obj in (*kept, *changes)}.values())
