"""A plain model of a cluster, for replaying the evictions of a drain or a defrag.

It shares no code with apportion, and knows only what `random_running_cluster` uses: whole numbers
of CPUs and GPUs, node selectors, taints, anti-affinity by hostname, budgets and a Job's retries.
Each method asserts that Kubernetes would allow its step.
"""

import random
from collections import Counter

GPU = "nvidia.com/gpu"
HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
_APART = "requiredDuringSchedulingIgnoredDuringExecution"


class PlainCluster:
    """Pods go by their keys, such as `default/pod/web-0`. A replacement keeps the key."""

    def __init__(self, objects):
        self._named = {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}
        self.nodes = {name: obj for (kind, name), obj in self._named.items() if kind == "Node"}
        self.pods = {
            f"default/pod/{name}": obj for (kind, name), obj in self._named.items() if kind == "Pod"
        }
        self.running = {key: pod["spec"]["nodeName"] for key, pod in self.pods.items()}
        self.cordoned = set()
        self._replaced = set()
        self._failures = Counter()  # by Job

    def owner(self, key):
        """The kind and name of a Pod's controller, or the Pod's own."""
        metadata = self.pods[key]["metadata"]
        owner = metadata.get("ownerReferences", [{"kind": "Pod", "name": metadata["name"]}])[0]
        return owner["kind"], owner["name"]

    def work_on(self, node):
        """The Pods that must go for a node to be empty."""
        return [
            k for k, on in self.running.items() if on == node and self.owner(k)[0] != "DaemonSet"
        ]

    def may_evict(self, key):
        budgets = [each for each in self._budgets() if self._selects(each, key)]
        if len(budgets) != 1:
            return not budgets
        own = [each for each in self.pods if self._selects(budgets[0], each)]
        spec, healthy = budgets[0]["spec"], sum(each in self.running for each in own)
        return healthy > spec.get("minAvailable", len(own) - spec.get("maxUnavailable", 0))

    def evict(self, key):
        assert self.may_evict(key), f"a budget forbids evicting {key}"
        del self.running[key]
        self._failures[self.owner(key)] += 1

    def doomed(self):
        """The running Pods that their owners are about to delete."""
        return {key for key in self.running if self._has_failed(key)}

    def delete(self, keys):
        """With them go the replacements that their owners have made."""
        doomed = self.doomed()
        assert set(keys) == doomed - self._replaced
        for key in doomed:
            del self.running[key]

    def comes_back(self, key):
        return self.owner(key)[0] != "Pod" and not self._has_failed(key)

    def fits(self, key, name):
        node, spec = self.nodes[name], self.pods[key]["spec"]
        there = [other for other, on in self.running.items() if on == name]
        has_room = all(
            sum(self._request(each, resource) for each in (key, *there)) <= int(amount)
            for resource, amount in node["status"]["allocatable"].items()
        )
        tolerated = {each["key"] for each in spec.get("tolerations", ())}
        return (
            has_room
            and name not in self.cordoned
            and spec.get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
            and all(taint["key"] in tolerated for taint in node["spec"].get("taints", ()))
            and not any(self._avoids(key, other) or self._avoids(other, key) for other in there)
        )

    def start(self, key, node):
        """Start the replacement of a Pod that has stopped."""
        assert key not in self.running
        assert self.comes_back(key), f"nothing makes {key} again"
        assert self.fits(key, node), f"{key} does not fit {node}"
        self.running[key] = node
        self._replaced.add(key)

    def move(self, key, source, target):
        assert self.running[key] == source
        self.evict(key)
        self.start(key, target)

    def _budgets(self):
        return [obj for (kind, _), obj in self._named.items() if kind == "PodDisruptionBudget"]

    def _labels(self, key):
        return self.pods[key]["metadata"].get("labels", {})

    def _selects(self, budget, key):
        return budget["spec"]["selector"]["matchLabels"].items() <= self._labels(key).items()

    def _request(self, key, resource):
        requests = self.pods[key]["spec"]["containers"][0]["resources"]["requests"]
        return 1 if resource == "pods" else int(requests.get(resource, 0))

    def _avoids(self, key, other):
        terms = (
            self.pods[key]["spec"].get("affinity", {}).get("podAntiAffinity", {}).get(_APART, ())
        )
        labels = self._labels(other).items()
        return any(term["labelSelector"]["matchLabels"].items() <= labels for term in terms)

    def _has_failed(self, key):
        if (owner := self.owner(key))[0] != "Job":
            return False
        spec = self._named[owner]["spec"]
        return "podFailurePolicy" not in spec and self._failures[owner] > spec["backoffLimit"]


def random_running_cluster(seed):
    """Nodes that are mostly full of services, Jobs and bare Pods, some under budgets."""
    draw = random.Random(seed)
    objects = [_node(draw, f"n{number}") for number in range(draw.randint(4, 9))]
    for node in list(objects):
        name = node["metadata"]["name"]
        objects.append(
            _pod(f"agent-{name}", name, _spec(0, 1), {}, ("apps/v1", "DaemonSet", "agent"))
        )
    for number in range(draw.randint(4, 14)):
        objects += _random_work(draw, f"w{number}", objects)
    return objects


def _node(draw, name):
    labels = {HOSTNAME: name, ZONE: draw.choice("abc"), "pool": draw.choice("xxy")}
    taints = [{"key": "reserved", "effect": "NoSchedule"}] * (draw.random() < 0.15)
    status = {"allocatable": {"cpu": draw.choice([16, 32]), GPU: draw.choice([4, 8]), "pods": 110}}
    metadata = {"name": name, "labels": labels}
    return _object("v1", "Node", metadata, spec={"taints": taints}, status=status)


def _object(api, kind, metadata, **body):
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **body}


def _spec(gpus, cpu):
    resources = {"requests": {"cpu": cpu, GPU: gpus}, "limits": {GPU: gpus}}
    return {"containers": [{"name": "main", "image": "task", "resources": resources}]}


def _pod(name, node, spec, labels, owner):
    metadata = {"name": name, "labels": labels}
    if owner:
        reference = dict(zip(("apiVersion", "kind", "name"), owner, strict=True))
        metadata["ownerReferences"] = [reference | {"controller": True}]
    status = {"phase": "Running", "startTime": f"2026-01-01T{len(name):02}:00:00Z"}
    return _object("v1", "Pod", metadata, spec=spec | {"nodeName": node}, status=status)


def _random_work(draw, name, objects):
    kind = draw.choice(["ReplicaSet", "ReplicaSet", "ReplicaSet", "Job", "Job", "Pod"])
    spec, labels = _spec(draw.choice([0, 1, 1, 2, 4]), draw.randint(1, 6)), {"app": name}
    if draw.random() < 0.2:
        spec["nodeSelector"] = {"pool": draw.choice("xy")}
    if draw.random() < 0.3:
        spec["tolerations"] = [{"key": "reserved", "operator": "Exists"}]
    if draw.random() < 0.2:
        term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": labels}}
        spec["affinity"] = {"podAntiAffinity": {_APART: [term]}}
    owner = {"ReplicaSet": ("apps/v1", kind, name), "Job": ("batch/v1", kind, name)}.get(kind)
    pods = []
    for number in range(draw.randint(1, 5) if owner else 1):
        pod = _pod(f"{name}-{number}", "", spec, labels, owner)
        cluster = PlainCluster([*objects, *pods, pod])
        if nodes := [n for n in cluster.nodes if cluster.fits(f"default/pod/{name}-{number}", n)]:
            pod["spec"]["nodeName"] = draw.choice(nodes)
            pods.append(pod)
    template = {"metadata": {"labels": labels}, "spec": spec}
    body = {"replicas": len(pods), "selector": {"matchLabels": labels}, "template": template}
    if kind == "Job":
        body = {"parallelism": len(pods), "completions": len(pods), "template": template}
        body["backoffLimit"] = draw.choice([0, 1, 6])
        if draw.random() < 0.2:
            rule = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
            body["podFailurePolicy"] = {"rules": [rule]}
    made = [_object(*owner[:2], {"name": name}, spec=body)] if owner and pods else []
    for number in range(draw.choice([0] * 6 + [1] * 5 + [2]) if pods else 0):
        spare = draw.choice([0, 1, 1, 1, 2])
        rule = {"minAvailable": max(len(pods) - spare, 0)}
        rule = {"maxUnavailable": spare} if kind == "ReplicaSet" and draw.random() < 0.5 else rule
        rule["selector"] = {"matchLabels": labels}
        made.append(
            _object("policy/v1", "PodDisruptionBudget", {"name": f"{name}-{number}"}, spec=rule)
        )
    return made + pods
