"""A job of each kind that Kueue queues, as a person would write it: not suspended, and not gated.

Each has two Pods of one GPU, but for the single Pod.
"""

from tests.builders import GPU, KUEUE, QUEUE_LABEL, manifest, node

K = "kueue.x-k8s.io/"
KUBEFLOW = {
    "JAXJob": ("jaxReplicaSpecs", {"Worker": 2}),
    "MPIJob": ("mpiReplicaSpecs", {"Launcher": 1, "Worker": 1}),
    "PaddleJob": ("paddleReplicaSpecs", {"Master": 1, "Worker": 1}),
    "PyTorchJob": ("pytorchReplicaSpecs", {"Master": 1, "Worker": 1}),
    "TFJob": ("tfReplicaSpecs", {"PS": 1, "Worker": 1}),
    "XGBoostJob": ("xgbReplicaSpecs", {"Master": 1, "Worker": 1}),
}
CUSTOM = {
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    **dict.fromkeys(KUBEFLOW, "kubeflow.org/v1"),
    "MPIJob": "kubeflow.org/v2beta1",
    "TrainJob": "trainer.kubeflow.org/v1alpha1",
    **dict.fromkeys(("RayCluster", "RayJob", "RayService"), "ray.io/v1"),
    "AppWrapper": "workload.codeflare.dev/v1beta2",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
}
KINDS = ("Job", "Pod", "PodGroup", "Deployment", "StatefulSet", *CUSTOM)
SERVING = ("Deployment", "StatefulSet", "LeaderWorkerSet", "RayCluster", "RayService")
OF = "example.com/job"  # on each Pod, the name of its job


def template(name, restart="Never", annotations=None, container="main"):
    # Once restarted, Kueue counts no use of a topology's nodes for a template with only limits.
    resources = {"requests": {GPU: "1"}, "limits": {GPU: "1"}}
    main = {"name": container, "image": "task:1", "resources": resources}
    main |= {"command": ["run"], "env": [{"name": "JOB", "value": name}]}
    spec = {"containers": [main], "restartPolicy": restart, "schedulerName": "apportion"}
    return {"metadata": {"labels": {OF: name}, "annotations": annotations or {}}, "spec": spec}


def batch_spec(pods, pod_template):
    sizes = {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
    return sizes | {"template": pod_template}


def runtime():
    step = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    spec = batch_spec(1, template("runtime", container="node"))
    jobs = [{"name": "node", "replicas": 1, "template": {"metadata": step, "spec": spec}}]
    spec = {"mlPolicy": {"numNodes": 1}, "template": {"spec": {"replicatedJobs": jobs}}}
    return manifest(CUSTOM["TrainJob"], "ClusterTrainingRuntime", "plain", spec=spec)


def big_node():
    made = node("big", 1000, labels={"pool": "a"})
    made["status"]["allocatable"] |= {"memory": "1Ti", "pods": 1000}
    return made


def queue(name, gpus, flavor="plain", **spec):
    """With the CPU and memory that a RayJob's submitter needs."""
    quotas = {GPU: gpus, "cpu": 100, "memory": "100Gi"}
    resources = [{"name": each, "nominalQuota": quota} for each, quota in quotas.items()]
    group = {"coveredResources": [*quotas], "flavors": [{"name": flavor, "resources": resources}]}
    preemption = {"withinClusterQueue": "LowerPriority"}
    spec = {"namespaceSelector": {}, "resourceGroups": [group], "preemption": preemption, **spec}
    return [
        manifest(KUEUE, "ClusterQueue", name, spec=spec),
        manifest(KUEUE, "LocalQueue", name, spec={"clusterQueue": name}),
    ]


def pod(name, queue, *, of=None, group_size=0):
    """With a `group_size`, it is a member of the pod group that `of` names."""
    made = template(of or name)
    metadata = made["metadata"]
    metadata["labels"] |= {QUEUE_LABEL: queue} if queue else {}
    if group_size:
        metadata["labels"][f"{K}pod-group-name"] = of
        metadata["annotations"][f"{K}pod-group-total-count"] = str(group_size)
    return manifest("v1", "Pod", name, metadata=metadata, spec=made["spec"])


def job(kind, name, queue, annotations=None):
    """The objects to create. `annotations` are its pod templates'."""
    if kind == "Pod":
        return [pod(name, queue)]
    if kind == "PodGroup":
        return [pod(f"{name}-{index}", queue, of=name, group_size=2) for index in range(2)]
    api = CUSTOM.get(kind, "batch/v1" if kind == "Job" else "apps/v1")
    pods = template(name, "Always" if kind in SERVING else "Never", annotations)
    labels = {QUEUE_LABEL: queue} if queue else {}
    return [manifest(api, kind, name, metadata={"labels": labels}, spec=_spec(kind, name, pods))]


def _spec(kind, name, pods):
    if kind in KUBEFLOW:
        field, counts = KUBEFLOW[kind]
        return {field: {role: {"replicas": n, "template": pods} for role, n in counts.items()}}
    workers = {"groupName": "small", "replicas": 1, "maxReplicas": 1, "template": pods}
    ray = {"headGroupSpec": {"template": pods}, "workerGroupSpecs": [workers]}
    kept = {"replicas": 2, "selector": {"matchLabels": {OF: name}}, "template": pods}
    replicated = {"name": "work", "replicas": 2, "template": {"spec": batch_spec(1, pods)}}
    wrapped = manifest("batch/v1", "Job", name, spec=batch_spec(2, pods))
    trainer = {"numNodes": 2, "image": "own:2", "env": [{"name": "JOB", "value": name}]}
    group = {"size": 2, "leaderTemplate": pods, "workerTemplate": pods}
    return {
        "Job": batch_spec(2, pods),
        "Deployment": kept,
        "StatefulSet": kept,
        "JobSet": {"replicatedJobs": [replicated]},
        "TrainJob": {"runtimeRef": _RUNTIME, "trainer": trainer},
        "RayCluster": ray,
        "RayJob": {"rayClusterSpec": ray, **_SUBMITTED},
        "RayService": {"rayClusterConfig": ray},
        "AppWrapper": {"components": [{"template": wrapped}]},
        "LeaderWorkerSet": {"replicas": 1, "leaderWorkerTemplate": group, **_ROLLING},
    }[kind]


# What these kinds' CRDs would add as defaults.
_RUNTIME = {"name": "plain", "apiGroup": "trainer.kubeflow.org", "kind": "ClusterTrainingRuntime"}
_SUBMITTED = {"submissionMode": "K8sJobMode", "shutdownAfterJobFinishes": True}
_ROLLING = {"startupPolicy": "LeaderCreated", "rolloutStrategy": {"type": "RollingUpdate"}}
