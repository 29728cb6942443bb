"""Harm that no queue's quota shows: to Pods, nodes, spread and Kueue's Configuration."""

import pytest

import apportion
from tests.audit.fleets import edited, namespace, propagation, sound
from tests.builders import GPU, cluster, job, manifest, node, pod, priority_class

BARE = "default/pod/bare"
MAINTENANCE = {"key": "maintenance", "effect": "NoExecute"}


def work(difference):
    return {each["key"]: (each["change"], each["harm"]) for each in difference.to_dict()["work"]}


def harmful(difference):
    access = difference.to_dict()["configuration"]["access"]
    return [each["message"] for each in access if each["harm"]]


def test_a_pod_that_kube_scheduler_preempts_is_harm_although_nothing_owns_it():
    fleet = [node("n1"), pod("bare", "n1", 4), priority_class(9)]
    urgent = job("urgent", priority=9)
    assert work(apportion.diff(fleet, with_=[urgent]))[BARE] == ("preempted", True)
    saved = apportion.plan(fleet).to_dict()
    assert work(apportion.diff(saved, [*fleet, urgent]))[BARE] == ("preempted", True)
    assert not apportion.diff([*fleet, urgent], with_=[job("small")]).harm


def test_a_running_pod_that_is_deleted_stops():
    assert work(apportion.diff([node("n1"), pod("bare", "n1")], [node("n1")])) == {
        BARE: ("stops", True)
    }


@pytest.mark.parametrize(
    ("taint", "tolerations", "is_evicted"),
    [
        (MAINTENANCE, [], True),
        (MAINTENANCE, [{"operator": "Exists", "tolerationSeconds": 300}], True),
        (MAINTENANCE, [{"operator": "Exists"}], False),
        (MAINTENANCE | {"effect": "NoSchedule"}, [], False),
    ],
)
def test_a_new_no_execute_taint_evicts(taint, tolerations, is_evicted):
    running = pod("bare", "n1")
    running["spec"]["tolerations"] = tolerations
    fleet, tainted = [node("n1"), running], node("n1") | {"spec": {"taints": [taint]}}
    for difference in (
        apportion.diff(fleet, with_=[tainted]),
        apportion.diff(fleet, [tainted, running]),
    ):
        assert (BARE in work(difference)) == is_evicted


def test_a_node_that_no_queue_reaches_is_a_loss_to_work_without_one():
    for rest in [node("n1")], sound():
        fleet = [*rest, node("spare", 0)]
        (message,) = harmful(apportion.diff(fleet, rest))
        assert "loses the node spare" in message
        assert not apportion.diff(rest, fleet).harm
        assert not apportion.diff(fleet, [*rest, node("another", 0)]).harm


def spread(most, **scheduling):
    constraints = [{"spreadByField": "cluster", "minGroups": 1, "maxGroups": most}]
    placement = {"spreadConstraints": constraints if most else []}
    return propagation("all", placement=placement | scheduling)


def test_a_lower_max_groups_is_harm_if_there_are_clusters_to_lose():
    clusters = [each for name in "ab" for each in cluster(name, node(f"{name}1"))]

    def lowered(was, now, fleet=clusters, **scheduling):
        old, new = ([*fleet, spread(most, **scheduling)] for most in (was, now))
        return harmful(apportion.diff(old, new))

    assert "at most 1 cluster" in lowered(2, 1)[0]
    assert lowered(None, 1)
    assert lowered(3, 2, fleet=[])
    assert not lowered(3, 2)
    assert not lowered(1, 2)
    static = {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"}
    assert not lowered(2, 1, replicaScheduling=static)


@pytest.mark.parametrize(
    "spec",
    [
        {"suspension": {"dispatching": True}},
        {"suspension": {"dispatchingOnClusters": {"clusterNames": ["a"]}}},
        {"schedulerName": "another"},
    ],
)
def test_a_policy_that_no_longer_sends_work_on_is_harm(spec):
    old, new = ([*cluster("a", node("a1")), propagation("all", **each)] for each in ({}, spec))
    assert harmful(apportion.diff(old, new))
    undone = apportion.diff(new, old)
    assert (undone.harm, undone.changed) == ([], True)


def test_a_storage_class_that_goes_is_a_difference():
    fast = manifest("storage.k8s.io/v1", "StorageClass", "fast", provisioner="example.com/disk")
    assert apportion.diff([*sound(), fast], sound()).changed
    defaulted = fast | {"volumeBindingMode": "Immediate", "reclaimPolicy": "Delete"}
    assert not apportion.diff([*sound(), fast], [*sound(), defaulted]).changed


def configuration(**fields):
    return {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", **fields}


def charging(factor):
    rule = {"input": "example.com/mig", "strategy": "Replace", "outputs": {GPU: factor}}
    return {"resources": {"transformations": [rule]}}


@pytest.mark.parametrize(
    ("wider", "narrower", "named"),
    [
        ({"integrations": {"frameworks": ["batch/job", "ray.io/rayjob"]}}, {}, "ray.io/rayjob"),
        ({}, {"manageJobsWithoutQueueName": True}, "name no queue"),
        ({}, {"managedJobsNamespaceSelector": {"matchLabels": {"team": "web"}}}, "in default"),
        ({"resources": {"excludeResourcePrefixes": ["rdma/"]}}, {}, "rdma/"),
        (charging("0.25"), charging("0.5"), "example.com/mig"),
    ],
)
def test_a_configuration_that_stops_a_job_is_harm_without_any_work(wider, narrower, named):
    old, new = ([*sound(), configuration(**fields)] for fields in (wider, narrower))
    (message,) = harmful(apportion.diff(old, new))
    assert named in message
    assert not apportion.diff(new, old).harm


def test_a_selector_that_keeps_each_namespace_with_a_queue_is_no_harm():
    fleet = edited(sound(), namespace("web"))
    narrowed = configuration(managedJobsNamespaceSelector={"matchLabels": {"team": "ml"}})
    assert not apportion.diff([*fleet, configuration()], [*fleet, narrowed]).harm


def test_a_policy_that_names_no_existing_priority_class_is_a_new_error():
    fleet = [*cluster("a", node("a1")), priority_class(1), propagation("all")]
    named = propagation("all", schedulePriority={"priorityClassName": "p2"})
    findings = apportion.diff(fleet, with_=[named]).to_dict()["newFindings"]
    assert [(f["rule"], f["severity"]) for f in findings] == [("missing-priority-class", "error")]
