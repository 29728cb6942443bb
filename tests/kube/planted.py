"""A fleet for a real API server, with a secret wherever people and programs put them."""

from itertools import count

from tests.builders import KUEUE, ONE_CLUSTER, QUEUE_LABEL, cluster, flavor, manifest, queue, time

SECRET = "hunter2"
FLINK = "flink.apache.org/v1beta1"
STAND_INS = [
    ("ray.io", "v1", "RayJob"),
    ("workload.codeflare.dev", "v1beta2", "AppWrapper"),
    ("flink.apache.org", "v1beta1", "FlinkDeployment"),
    ("example.com", "v1", "Shard"),
    ("example.com", "v1", "Database"),
    ("example.com", "v1", "Unrelated"),
]
_numbers = count()


def secret():
    """Numbered, so that a failure shows which one was kept."""
    return f"{SECRET}-{next(_numbers)}"


def condition(kind, status, reason, message=None):
    fields = {"type": kind, "status": status, "reason": reason, "message": message or secret()}
    return fields | {"lastTransitionTime": time(0)}


def annotations():
    names = ("note", "kubernetes.io/description", "kueue.x-k8s.io/note", "work.karmada.io/note")
    return {name: secret() for name in names}


def noted(obj, **metadata):
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations()} | metadata}


def template(restart="Never", **spec):
    container = {
        "name": "main",
        "image": f"registry.example.com/{secret()}",
        "command": [secret()],
        "args": [secret()],
        "workingDir": f"/{secret()}",
        "env": [{"name": "PASSWORD", "value": secret()}],
        "envFrom": [{"secretRef": {"name": secret()}}],
        "readinessProbe": {"httpGet": {"port": 80, "path": f"/?key={secret()}"}},
        "lifecycle": {"preStop": {"exec": {"command": [secret()]}}},
        "resources": {"limits": {"nvidia.com/gpu": 1}, "requests": {"cpu": "2"}},
    }
    pod_spec = {
        "restartPolicy": restart,
        "nodeSelector": {"env": "prod"},
        "containers": [container],
        "hostAliases": [{"ip": "192.0.2.7", "hostnames": [secret()]}],
        "imagePullSecrets": [{"name": secret()}],
        "volumes": [
            {"name": "a", "nfs": {"server": secret(), "path": "/"}},
            {"name": "b", "rbd": {"monitors": [secret()], "image": secret()}},
            {"name": "c", "secret": {"secretName": secret()}},
        ],
    }
    metadata = {"labels": {"env": "prod"}, "annotations": annotations()}
    return {"metadata": metadata, "spec": pod_spec | spec}


def queued(api, kind, name, **body):
    return manifest(api, kind, name, metadata={"labels": {QUEUE_LABEL: "q"}}, **body)


def owned(obj, owner):
    name = owner["metadata"]["name"]
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name}
    return noted(obj, ownerReferences=[reference | {"controller": True}])


def hardware():
    status = {
        "allocatable": {"cpu": "64", "nvidia.com/gpu": "8", "pods": "110"},
        "addresses": [{"type": "Hostname", "address": secret()}],
        "conditions": [condition("Ready", "True", secret())],
        "images": [{"names": [secret()]}],
    }
    labels = {"labels": {"env": "prod"}}
    node = manifest("v1", "Node", "n", metadata=labels, spec={"providerID": secret()})
    yield node | {"status": status}
    source = {"driver": "example.com", "volumeHandle": f"s3://{secret()}"}
    size, modes = {"storage": "1Gi"}, ["ReadWriteOnce"]
    volume = {"capacity": size, "accessModes": modes, "csi": source, "mountOptions": [secret()]}
    yield manifest("v1", "PersistentVolume", "disk", spec=volume)
    claim = {"accessModes": modes, "resources": {"requests": size}, "volumeName": "disk"}
    yield manifest("v1", "PersistentVolumeClaim", "disk", spec=claim)
    yield manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=9, description=secret())
    yield manifest("v1", "ResourceQuota", "cap", spec={"hard": {"requests.storage": "9Gi"}})
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"env": "prod"}}}
    status = {"disruptionsAllowed": 1, "conditions": [condition("DisruptionAllowed", "True", "A")]}
    yield manifest("policy/v1", "PodDisruptionBudget", "budget", spec=budget, status=status)


def kueue():
    yield from (flavor(), *queue("q", 3))
    yield manifest("v1", "Namespace", "kueue-system")
    config = f"""# {secret()}
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
resources: {{excludeResourcePrefixes: [cpu]}}
metrics: {{bindAddress: {secret()}}}
"""
    data = {"controller_manager_config.yaml": config, "other": secret()}
    home = {"namespace": "kueue-system"}
    yield manifest("v1", "ConfigMap", "kueue-manager-config", metadata=home, data=data)
    yield manifest("v1", "ConfigMap", "kueue-manager-config", data={"a": secret()})
    parameters = {"apiGroup": "example.com", "kind": "Setting", "name": secret()}
    spec = {"controllerName": "example.com/check", "parameters": parameters}
    status = {"conditions": [condition("Active", "True", "Active")]}
    yield manifest(KUEUE, "AdmissionCheck", "check", spec=spec, status=status)
    check = {"name": "check", "state": "Retry", "message": secret(), "lastTransitionTime": time(0)}
    check["podSetUpdates"] = [{"name": "main", "annotations": annotations()}]
    evicted = condition("Evicted", "True", "AdmissionCheck")
    for name, conditions in {
        "failed": [condition("Finished", "True", "Failed")],
        "retried": [evicted, condition("QuotaReserved", "False", "Pending", evicted["message"])],
        "waits": [condition("QuotaReserved", "False", "Pending", "insufficient unused quota")],
    }.items():
        spec = {"queueName": "q", "podSets": [{"name": "main", "count": 1, "template": template()}]}
        status = {"conditions": conditions, "admissionChecks": [check]}
        yield manifest(KUEUE, "Workload", name, spec=spec, status=status)


def jobs():
    yield queued("batch/v1", "Job", "train", spec={"suspend": True, "template": template()})
    cluster_spec = {"headGroupSpec": {"rayStartParams": {"a": secret()}, "template": template()}}
    cluster_spec["gcsFaultToleranceOptions"] = {"redisAddress": secret()}
    spec = {"entrypoint": secret(), "metadata": {"a": secret()}, "rayClusterSpec": cluster_spec}
    status = {"message": secret(), "dashboardURL": secret()}
    yield queued("ray.io/v1", "RayJob", "ray", spec=spec, status=status)
    custom = manifest("example.com/v1", "Shard", "s", spec={"a": secret(), "pods": template()})
    components = [
        {"template": manifest("v1", "Secret", "s", stringData={"a": secret()})},
        {"template": manifest("batch/v1", "Job", "j", spec={"template": template()})},
        {"template": custom, "podSets": [{"path": "template.spec.pods", "replicas": 2}]},
    ]
    status = {"conditions": [condition("Unhealthy", "True", secret())]}
    api = "workload.codeflare.dev/v1beta2"
    yield queued(api, "AppWrapper", "wrapper", spec={"components": components}, status=status)
    yield manifest("example.com/v1", "Unrelated", "other", spec={"a": secret()})


def running():
    """A Pod whose owners, two deep, are of custom kinds."""
    database = manifest("example.com/v1", "Database", "db", spec={"dsn": secret()})
    shard = manifest("example.com/v1", "Shard", "db-0", status={"url": secret()})
    container = {"name": "main", "image": secret(), "state": {"waiting": {"message": secret()}}}
    status = {
        "phase": "Running",
        "message": secret(),
        "podIP": "192.0.2.7",
        "conditions": [condition("Ready", "False", secret())],
        "containerStatuses": [container],
    }
    pod = manifest("v1", "Pod", "db-0-a", spec=template(nodeName="n")["spec"], status=status)
    return [database, owned(shard, database), owned(pod, shard)]


def karmada():
    (member,) = cluster("east")
    member["spec"] |= {"apiEndpoint": f"https://{secret()}", "proxyHeader": {secret(): secret()}}
    member["status"] |= {
        "conditions": [condition("Ready", "True", secret())],
        "apiEnablements": [{"groupVersion": FLINK, "resources": [{"kind": "FlinkDeployment"}]}],
        "resourceSummary": {"allocatable": {"cpu": "64", "memory": "64Gi", "pods": "99"}},
    }
    yield member
    selected = [(FLINK, "FlinkDeployment"), ("v1", "Secret"), ("v1", "Binding"), ("no/v1", "Such")]
    selectors = [{"apiVersion": api, "kind": kind} for api, kind in selected]
    spec = {"resourceSelectors": selectors, "placement": ONE_CLUSTER}
    yield manifest("policy.karmada.io/v1alpha1", "PropagationPolicy", "flink", spec=spec)
    patch = {"path": "/spec/a", "operator": "add", "value": secret()}
    spec = {"overrideRules": [{"overriders": {"plaintext": [patch]}}]}
    yield manifest("policy.karmada.io/v1alpha1", "OverridePolicy", "keys", spec=spec)
    manager = {"resource": {"cpu": 2, "memory": "2Gi"}}
    spec = {
        "flinkConfiguration": {"taskmanager.numberOfTaskSlots": "2", "s3.secret-key": secret()},
        "job": {"jarURI": f"s3://{secret()}", "args": [secret()], "parallelism": 6},
        "podTemplate": template(),
        "jobManager": manager,
        "taskManager": manager,
    }
    yield manifest(FLINK, "FlinkDeployment", "stream", spec=spec, status={"error": secret()})
    resource = {"apiVersion": "v1", "kind": "Service", "name": "gone", "namespace": "default"}
    member_status = {"clusterName": "east", "appliedMessage": secret(), "status": {"a": secret()}}
    status = {
        "conditions": [condition("FullyApplied", "False", "Failed")],
        "aggregatedStatus": [member_status],
    }
    spec = {"resource": resource, "placement": ONE_CLUSTER}
    yield manifest("work.karmada.io/v1alpha2", "ResourceBinding", "gone", spec=spec, status=status)


def fleet():
    secrets = manifest("v1", "Secret", "keys", metadata={"namespace": "kueue-system"})
    objects = [*hardware(), *kueue(), *jobs(), *running(), *karmada()]
    return [noted(each) for each in (*objects, secrets | {"stringData": {"a": secret()}})]
