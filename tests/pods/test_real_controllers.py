"""Plans against what a real API server, controller manager and kube-scheduler then do."""

import json
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import pytest

from apportion._files import read_documents
from harness.control_plane import ControlPlane, RequestFailed, wait_until
from tests.builders import priority_class
from tests.manifests.fleets import edited, plan, what_if
from tests.pods.builders import (
    app,
    claim,
    cpu_node,
    csi_node,
    limit_range,
    mounting,
    new_pod,
    quota,
    spec,
    storage_class,
    volume,
)

CONTROLLERS = ("deployment", "statefulset", "daemonset", "resourcequota", "persistentvolume-binder")
KINDS = "nodes,pods,deploy,rs,sts,ds,quota,pvc,pv,sc,csinodes"
HOSTNAME = "kubernetes.io/hostname"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane"), scheduler=True) as plane:
        plane.start_controller_manager(*CONTROLLERS)
        yield plane


def within(namespace, obj):
    return edited(obj, "metadata.namespace", namespace)


def listing(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})


def dump(plane):
    return json.loads(plane.kubectl("get", KINDS, "-A", "-o", "json"))["items"]


def random_amounts(draw, names=("cpu", "memory")):
    return {name: draw.randint(1, 4) for name in names if draw.random() < 0.75}


def random_pod(draw):
    def container(name):
        requests = random_amounts(draw)
        limits = {n: requests.get(n, 0) + more - 1 or 1 for n, more in random_amounts(draw).items()}
        return {"name": name, "image": "app", "resources": {"requests": requests, "limits": limits}}

    far = {"topologyKey": HOSTNAME, "namespaceSelector": {}}
    optional = {
        "initContainers": [container("init") | draw.choice([{}, {"restartPolicy": "Always"}])],
        "activeDeadlineSeconds": 600,
        "priorityClassName": draw.choice(["p1", "p2", "p2", "typo"]),
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [far]}},
    }
    containers = [container(name) for name in "ab"[: draw.choice([1, 1, 2])]]
    if draw.random() < 0.15:
        containers = [{"name": "a", "image": "app"}]
    chosen = {field: value for field, value in optional.items() if draw.random() < 0.3}
    return {"containers": containers, "schedulerName": "apportion", **chosen}


def random_rules(draw):
    """A LimitRange or none, and two ResourceQuotas, one of which has a scope."""
    low, high, name = draw.randint(1, 2), draw.randint(4, 9), draw.choice(["cpu", "memory"])
    items = [
        {"type": "Container", "default": {"cpu": 3, "memory": 2}, "defaultRequest": {name: low}},
        {"type": "Container", "min": {name: low}, "max": {name: high}},
        {"type": "Container", "maxLimitRequestRatio": {name: "1500m"}},
        {"type": "Pod", "min": {name: low + 1}, "max": {name: high}},
        {"type": "Pod", "maxLimitRequestRatio": {name: 2}},
    ]
    entries = ["pods", "count/pods", "cpu", "requests.memory", "limits.cpu", "limits.memory"]
    plain = [
        "Terminating",
        "NotTerminating",
        "BestEffort",
        "NotBestEffort",
        "CrossNamespacePodAffinity",
    ]
    scope = {"scopeName": draw.choice(plain), "operator": "Exists"}
    if draw.random() < 0.4:
        operator = draw.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        values = ["p2"] if "In" in operator else []
        scope = {"scopeName": "PriorityClass", "operator": operator, "values": values}
    return [
        *(limit_range(each) for each in draw.sample(items, draw.randint(0, 1))),
        quota({each: draw.randint(3, 16) for each in draw.sample(entries, 2)}, "all"),
        quota({"pods": draw.randint(0, 2)}, "scoped", scopeSelector={"matchExpressions": [scope]}),
    ]


def test_the_api_server_creates_the_pods_that_the_plan_lets_through(plane):
    draw, classes = random.Random(1), [priority_class(1), priority_class(2)]
    rules = {plane.namespace(f"admission-{n}"): random_rules(draw) for n in range(40)}
    objects = [within(namespace, each) for namespace, own in rules.items() for each in own]
    plane.create(*classes, *objects)

    def are_counted():
        quotas = plane.request("GET", "/api/v1/resourcequotas")["items"]
        return all(each["status"].get("used") for each in quotas)

    wait_until(are_counted, "the quota controller", 90)
    reasons = Counter()
    for namespace, own in rules.items():
        known = [*classes, *(within(namespace, each) for each in own)]
        for number in range(8):
            pod = within(namespace, new_pod(f"p{number}", random_pod(draw)))
            entry = plan(*known, pod)["packing"].get(f"{namespace}/pod/p{number}", {})
            try:
                known.append(plane.request("POST", f"/api/v1/namespaces/{namespace}/pods", pod))
                refusal = None
            except RequestFailed as error:
                refusal = str(error)
            assert bool(refusal) == bool(entry), (refusal, entry, own, pod)
            reasons[entry.get("reason")] += 1
        plane.request("DELETE", f"/api/v1/namespaces/{namespace}/pods")
    assert len(reasons) == 5, reasons


def rolling(surge, unavailable):
    return {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}


def apart(**fields):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}, **fields}
    return {
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    }


# On two nodes of 4 CPUs: the kind, its fields, and its pod spec before and after. Only the image
# tells the revisions apart, unless the CPU changes too.
ROLLOUTS = {
    "no-room-to-surge": ("Deployment", {"replicas": 2}, spec(3), spec(3)),
    "a-quarter-may-go": ("Deployment", {"replicas": 4}, spec(2), spec(2)),
    "rounds-down": (
        "Deployment",
        {"replicas": 2, "strategy": rolling("60%", "49%")},
        spec(3),
        spec(3),
    ),
    "one-down": ("Deployment", {"replicas": 2, "strategy": rolling(0, 1)}, spec(3), spec(3)),
    "too-large": ("Deployment", {"replicas": 4, "strategy": rolling(1, "50%")}, spec(1), spec(5)),
    "recreate": ("Deployment", {"replicas": 3, "strategy": {"type": "Recreate"}}, spec(2), spec(3)),
    "paused": ("Deployment", {"replicas": 2, "paused": True}, spec(3), spec(3)),
    "repelled": ("Deployment", {"replicas": 2}, spec(**apart()), spec(**apart())),
    "by-revision": (
        "Deployment",
        {"replicas": 2},
        *[spec(**apart(matchLabelKeys=["pod-template-hash"]))] * 2,
    ),
    "no-quota-to-surge": ("Deployment", {"replicas": 2}, spec(), spec()),
    "ordinals": ("StatefulSet", {"replicas": 2}, spec(3), spec(3)),
    "first-fails": ("StatefulSet", {"replicas": 3}, spec(), spec(5)),
    "partition": (
        "StatefulSet",
        {"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}},
        spec(),
        spec(),
    ),
    "on-delete": (
        "StatefulSet",
        {"replicas": 2, "updateStrategy": {"type": "OnDelete"}},
        spec(),
        spec(5),
    ),
    "daemon": ("DaemonSet", {}, spec(3), spec(3)),
    "daemon-grows": ("DaemonSet", {}, spec(3), spec(5)),
    "daemon-surges": ("DaemonSet", {"updateStrategy": rolling(1, 0)}, spec(3), spec(3)),
}


def play_kubelet(plane):
    """Start the Pods that have a node, and stop those that are being deleted. Return all."""
    pods = plane.request("GET", "/api/v1/pods")["items"]
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for pod in pods:
        path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])
        with suppress(RequestFailed):
            if "deletionTimestamp" in pod["metadata"]:
                only = {"preconditions": {"uid": pod["metadata"]["uid"]}, "gracePeriodSeconds": 0}
                plane.request("DELETE", path, only)
            elif pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                plane.request("PATCH", f"{path}/status", {"status": ready})
    return pods


def comes_to(plane, measure, expected):
    """Wait until a measure of the Pods has had the expected value for two seconds."""
    since = start = time.monotonic()
    while True:
        found = measure(play_kubelet(plane))
        if wrong := {
            key: (found.get(key), v) for key, v in expected.items() if found.get(key) != v
        }:
            since = time.monotonic()
            assert since < start + 120, wrong
        elif time.monotonic() > since + 2:
            return
        time.sleep(0.3)


def new_pods_by_namespace(pods):
    """Those of the second revision that have a node, and those that have none."""
    counts = {name: [0, 0] for name in ROLLOUTS}
    for pod in pods:
        if pod["spec"]["containers"][0]["image"] == "app:2":
            counts[pod["metadata"]["namespace"]]["nodeName" not in pod["spec"]] += 1
    return counts


def test_a_what_if_rolls_out_as_the_controllers_do_after_kubectl_apply(plane, tmp_path):
    before, after = [], []
    for name, (kind, fields, old, new) in ROLLOUTS.items():
        plane.namespace(name)
        before += [cpu_node(f"{name}-{number}", pool=name) for number in (1, 2)]
        own = {"nodeSelector": {"pool": name}}
        first = {field: value for field, value in fields.items() if field != "paused"}
        before.append(within(name, app(kind, "web", old | own, **first)))
        after.append(
            within(
                name, app(kind, "web", edited(new, "containers.0.image", "app:2") | own, **fields)
            )
        )
    before.append(within("no-quota-to-surge", quota({"pods": 2})))
    plane.kubectl("apply", "--validate=false", "-f", "-", stdin=listing(before))
    wanted = {name: fields.get("replicas", 2) for name, (_, fields, _, _) in ROLLOUTS.items()}

    def running(pods):
        return Counter(
            p["metadata"]["namespace"] for p in pods if p["status"]["phase"] == "Running"
        )

    comes_to(plane, running, wanted)
    command = [sys.executable, "-m", "apportion", "snapshot", tmp_path / "saved.json"]
    subprocess.run([*command, "--kubeconfig", plane.kubeconfig], check=True, capture_output=True)
    live, saved = dump(plane), [each.value for each in read_documents(tmp_path / "saved.json")]

    def added(objects, changes):
        entries = what_if(objects, changes)["packing"].items()
        return {key.split("/")[0]: [sum(e["nodes"].values()), e["unplaced"]] for key, e in entries}

    for objects in live, saved:
        assert added(objects, before) == {name: [0, 0] for name in ROLLOUTS}
    predicted = added(live, after)
    assert added(saved, after) == predicted
    assert predicted["no-quota-to-surge"] == [0, 1]
    plane.kubectl("apply", "--validate=false", "-f", "-", stdin=listing(after))
    comes_to(plane, new_pods_by_namespace, predicted | {"no-quota-to-surge": [0, 0]})
    assert added(dump(plane), []) == {
        name: [0, waiting] for name, (_, waiting) in predicted.items()
    }


def bound(name, *, mode="ReadWriteOnce", **fields):
    return [volume(name, mode=mode, **fields), claim(name, mode=mode, volumeName=name)]


def test_kube_scheduler_binds_the_pods_whose_volumes_the_plan_accepts(plane):
    zone, beta = "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"
    nodes = [cpu_node(name, 64, **{zone: name, "pool": "disks"}) for name in ("north", "south")]
    objects = [
        *nodes,
        csi_node("north", 9),
        csi_node("south", 3),
        storage_class("now", mode="Immediate"),
    ]
    objects += [storage_class("local", "kubernetes.io/no-provisioner"), claim("unbound", "now")]
    objects += [
        volume(f"free{n}", "local", size, (zone, "north")) for n, size in enumerate(["1Gi", "5Gi"])
    ]
    objects += [
        claim(f"wants{n}", "local", size=size) for n, size in enumerate(["2Gi", "2Gi", "1Gi"])
    ]
    objects += bound("single", mode="ReadWriteOncePod", on=(zone, "north"))
    objects += [*bound("west", **{zone: "west"}), *bound("beta", **{beta: "east__south"})]
    objects += [each for n in range(3) for each in bound(f"south{n}", on=(zone, "south"))]
    plane.create(*objects)

    def are_bound():
        claims = plane.request("GET", "/api/v1/persistentvolumeclaims")["items"]
        return all(c["status"]["phase"] == "Bound" for c in claims if c["spec"].get("volumeName"))

    wait_until(are_bound, "the volume binder", 90)
    uses = "single single west beta south0 south1 south2 south0 wants0 wants1 wants2 unbound typo"
    pods = [
        new_pod(f"p{n:02}", mounting(name, nodeSelector={"pool": "disks"}), at=n)
        for n, name in enumerate(uses.split())
    ]
    entries = plan(*dump(plane), *pods)["packing"]
    predicted = {
        key.rpartition("/")[2]: next(iter(entry["nodes"]), None)
        for key, entry in entries.items()
        if key.startswith("default/")
    }
    assert Counter(predicted.values()) == {"north": 3, "south": 4, None: 6}
    plane.create(*pods)

    def nodes_of(pods):
        own = (pod for pod in pods if pod["metadata"]["namespace"] == "default")
        return {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in own}

    comes_to(plane, nodes_of, predicted)
