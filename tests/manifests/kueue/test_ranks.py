"""Which domain each gated Pod of a topology assignment is given."""

from apportion._files import Document
from apportion._manifests.kueue.ranks import ungated_pods
from apportion._manifests.objects import Object
from apportion._manifests.pods.bound import PodObject
from tests.builders import KUEUE, manifest, pod_spec

K, HOST = "kueue.x-k8s.io/", "kubernetes.io/hostname"
BY_INDEX = {"podIndexLabel": "index"}


def workload(request=BY_INDEX, others=(), **status):
    """Four Pods: two on z, then one each on a and m."""
    domains = [{"values": [host], "count": count} for host, count in (("z", 2), ("a", 1), ("m", 1))]
    assignment = {"name": "main", "topologyAssignment": {"levels": [HOST], "domains": domains}}
    spec = {"podSets": [*others, {"name": "main", "count": 4, "topologyRequest": request}]}
    status["admission"] = {"podSetAssignments": [assignment]}
    return Object.of(Document(manifest(KUEUE, "Workload", "w", spec=spec, status=status)))


def pod(name, on="", phase="Pending", of="w", offset="0", **labels):
    annotations = {f"{K}workload": of, f"{K}pod-index-offset": offset}
    labels = {f"{K}podset": "main"} | {label: str(value) for label, value in labels.items()}
    gates = [{"name": "example.com/own"}, {"name": f"{K}topology"}]
    spec = pod_spec(1, nodeSelector={HOST: on}) if on else pod_spec(1, schedulingGates=gates)
    metadata = {"labels": labels, "annotations": annotations}
    raw = manifest("v1", "Pod", name, metadata=metadata, spec=spec, status={"phase": phase})
    return PodObject.of(Object.of(Document(raw)))


def hosts(obj, *pods):
    patches = {each.name: patch["spec"] for each, patch in ungated_pods(obj, pods)}
    assert all(
        each["schedulingGates"] == [{"name": "example.com/own"}] for each in patches.values()
    )
    return {name: spec["nodeSelector"][HOST] for name, spec in patches.items()}


def test_ranks_fill_the_domains_in_their_written_order_even_before_all_pods_exist():
    found = hosts(workload(), pod("p", index=3), pod("q", index=1), pod("r", index=2))
    assert found == {"p": "m", "q": "z", "r": "a"}


def test_a_replacement_takes_the_place_of_its_rank():
    failed = pod("old", "a", "Failed", index=2)
    assert hosts(workload(), failed, pod("p", "z", index=0), pod("new", index=2)) == {"new": "a"}


def test_the_jobs_of_a_job_set_follow_each_other():
    request = BY_INDEX | {"subGroupIndexLabel": "job", "subGroupCount": 2}
    pods = pod("p", job=1, index=0), pod("q", job=0, index=1), pod("r", job=1, index=1)
    assert hosts(workload(request), *pods) == {"p": "a", "q": "z", "r": "m"}


def test_workers_count_from_after_their_leader():
    assert hosts(workload(), pod("p", offset="1", index=4)) == {"p": "m"}
    group = {"podSetGroupName": "both"}
    leader = {"name": "leader", "count": 1, "topologyRequest": group}
    assert hosts(workload(BY_INDEX | group, [leader]), pod("p", index=3)) == {"p": "a"}


def test_without_sound_ranks_each_takes_the_first_room_and_no_domain_is_overfilled():
    misplaced = pod("p", "a", index=0), pod("q", index=2)
    assert hosts(workload(), *misplaced) == {"q": "z"}
    assert hosts(workload(), pod("p", index=3), pod("q", index=3)) == {"p": "z", "q": "z"}
    unranked = (pod(name) for name in "pqrs")
    assert hosts(workload(), pod("o", "z"), *unranked) == {"p": "z", "q": "a", "r": "m"}


def test_a_pod_of_another_workload_or_for_an_unhealthy_node_stays_gated():
    pods = pod("p", index=0, of="other"), pod("q", index=2), pod("r", index=3)
    assert hosts(workload(unhealthyNodes=[{"name": "a"}]), *pods) == {"r": "m"}
