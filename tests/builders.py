"""Small manifests for tests that go through the whole product."""

from datetime import UTC, datetime, timedelta

KUEUE = "kueue.x-k8s.io/v1beta2"
GPU = "nvidia.com/gpu"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
MEMBER = "resource.karmada.io/cached-from-cluster"
READY = [{"type": "Ready", "status": "True"}]
ONE_CLUSTER = {
    "replicaScheduling": {
        "replicaSchedulingType": "Divided",
        "replicaDivisionPreference": "Aggregated",
    },
    "spreadConstraints": [{"spreadByField": "cluster", "minGroups": 1, "maxGroups": 1}],
}
BY_ROOM = {
    "replicaScheduling": {
        "replicaSchedulingType": "Divided",
        "replicaDivisionPreference": "Weighted",
        "weightPreference": {"dynamicWeight": "AvailableReplicas"},
    }
}


def time(seconds):
    moment = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def manifest(api, kind, name, *, metadata=None, **body):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, **(metadata or {})}, **body}


def inside(cluster, *objects):
    for each in objects:
        each["metadata"].setdefault("annotations", {})[MEMBER] = cluster
    return list(objects)


def node(name, gpus=4, *, cpu=64, labels=None, taints=()):
    return manifest(
        "v1",
        "Node",
        name,
        metadata={"labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        spec={"taints": [{"key": key, "effect": "NoSchedule"} for key in taints]},
        status={"allocatable": {"cpu": cpu, GPU: gpus, "pods": 110}, "conditions": READY},
    )


def cluster(name, *nodes, taints=()):
    """A Cluster whose summary adds up its nodes, and those nodes."""
    allocatable = {
        resource: sum(each["status"]["allocatable"][resource] for each in nodes)
        for resource in ("cpu", GPU, "pods")
    }
    apis = [
        {"groupVersion": "batch/v1", "resources": [{"name": "jobs", "kind": "Job"}]},
        {"groupVersion": "apps/v1", "resources": [{"name": "deployments", "kind": "Deployment"}]},
    ]
    spec = {"syncMode": "Push", "taints": [{"key": key, "effect": "NoSchedule"} for key in taints]}
    status = {
        "conditions": READY,
        "apiEnablements": apis,
        "resourceSummary": {"allocatable": allocatable},
    }
    head = manifest("cluster.karmada.io/v1alpha1", "Cluster", name, spec=spec, status=status)
    return [head, *inside(name, *nodes)]


def policy(placement=ONE_CLUSTER):
    selectors = [
        {"apiVersion": "batch/v1", "kind": "Job"},
        {"apiVersion": "apps/v1", "kind": "Deployment"},
    ]
    spec = {"resourceSelectors": selectors, "placement": placement}
    return manifest("policy.karmada.io/v1alpha1", "ClusterPropagationPolicy", "all", spec=spec)


def flavor(name="plain", **spec):
    return manifest(KUEUE, "ResourceFlavor", name, spec=spec)


def queue(name, gpus, **spec):
    """A ClusterQueue and its LocalQueue. `gpus` is a quota, or one for each flavor."""
    flavors = [
        {"name": each, "resources": [{"name": GPU, "nominalQuota": quota}]}
        for each, quota in (gpus if isinstance(gpus, dict) else {"plain": gpus}).items()
    ]
    groups = [{"coveredResources": [GPU], "flavors": flavors}]
    spec = {"namespaceSelector": {}, "resourceGroups": groups, **spec}
    return [
        manifest(KUEUE, "ClusterQueue", name, spec=spec),
        manifest(KUEUE, "LocalQueue", name, spec={"clusterQueue": name}),
    ]


def pod_spec(gpus, **spec):
    container = {"name": "main", "image": "task", "resources": {"limits": {GPU: gpus}}}
    return {"containers": [container], **spec}


def job(name, gpus=1, *, pods=1, queue=None, at=0, priority=0, **spec):
    metadata = {"creationTimestamp": time(at), "labels": {QUEUE_LABEL: queue} if queue else {}}
    if priority:
        spec["priorityClassName"] = f"p{priority}"
    template = {"spec": pod_spec(gpus, restartPolicy="Never", **spec)}
    body = {"suspend": bool(queue), "parallelism": pods, "completions": pods, "template": template}
    return manifest("batch/v1", "Job", name, metadata=metadata, spec=body)


def priority_class(value):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", f"p{value}", value=value)


def deployment(name, replicas, gpus=1, *, queue=None):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(gpus)}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    metadata = {"labels": {QUEUE_LABEL: queue} if queue else {}}
    return manifest("apps/v1", "Deployment", name, metadata=metadata, spec=spec)


def owned_by(owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    return [reference | {"name": owner["metadata"]["name"], "controller": True}]


def pod(name, on, gpus=1, **metadata):
    spec = pod_spec(gpus, nodeName=on)
    return manifest("v1", "Pod", name, metadata=metadata, spec=spec, status={"phase": "Running"})


def workload(name, gpus=1, *, queue, pods=1, priority=0, at=0):
    pod_set = {"name": "main", "count": pods, "template": {"spec": pod_spec(gpus)}}
    spec = {"queueName": queue, "priority": priority, "podSets": [pod_set]}
    return manifest(KUEUE, "Workload", name, metadata={"creationTimestamp": time(at)}, spec=spec)


def running(name, gpus, *, queue, on, priority=0):
    """An admitted Workload, and its Pod on a node."""
    admitted = workload(name, gpus, queue=queue, priority=priority)
    given = {"name": "main", "count": 1, "flavors": {GPU: "plain"}, "resourceUsage": {GPU: gpus}}
    admitted["status"] = {
        "admission": {"clusterQueue": queue, "podSetAssignments": [given]},
        "conditions": [
            {"type": kind, "status": "True", "reason": kind, "lastTransitionTime": time(0)}
            for kind in ("QuotaReserved", "Admitted")
        ],
    }
    return [admitted, pod(f"{name}-0", on, gpus, annotations={"kueue.x-k8s.io/workload": name})]
