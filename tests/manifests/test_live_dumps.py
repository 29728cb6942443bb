"""Dumps of fleets in which work already runs, is partly done, or is about to change."""

import json

import pytest

from tests.builders import (
    BY_ROOM,
    GPU,
    ONE_CLUSTER,
    QUEUE_LABEL,
    cluster,
    deployment,
    flavor,
    inside,
    job,
    manifest,
    node,
    pod_spec,
    policy,
    priority_class,
    queue,
    running,
    workload,
)
from tests.manifests.fleets import (
    applied,
    edited,
    plan,
    replica,
    running_deployment,
    running_job,
    warnings,
    what_if,
    work_of,
    written,
)

JOB, WEB, TORCH = "default/job/j", "default/deployment/web", "default/pytorchjob/t"


def two_clusters():
    return [*cluster("east", node("n", 8)), *cluster("west", node("n", 8))]


def binding(top, placement=BY_ROOM, **clusters):
    name = top["metadata"]["name"]
    spec = {
        "resource": {"apiVersion": top["apiVersion"], "kind": top["kind"], "name": name},
        "replicas": sum(clusters.values()),
        "replicaRequirements": {"resourceRequest": {GPU: 1}},
        "placement": placement,
        "clusters": [{"name": each, "replicas": count} for each, count in clusters.items()],
    }
    metadata = {"annotations": {"policy.karmada.io/applied-placement": json.dumps(placement)}}
    return manifest(
        "work.karmada.io/v1alpha2", "ResourceBinding", name, metadata=metadata, spec=spec
    )


def succeeded(top, name):
    return edited(replica(top, name, "n"), "status.phase", "Succeeded")


@pytest.mark.parametrize("with_copies", [True, False])
def test_pods_that_finished_in_a_member_are_not_planned_again(with_copies):
    top = job("j", pods=4) | {"status": {"succeeded": 2}}
    objects = [*two_clusters(), top, binding(top, east=2, west=2)]
    for member in ("east", "west"):
        copy = [job("j", pods=2) | {"status": {"succeeded": 1}}] if with_copies else []
        objects += inside(member, *copy, replica(top, "runs", "n"), succeeded(top, "done"))
    assert plan(*objects)["packing"][JOB] == {"nodes": {}, "unplaced": 0, "running": 2}


def test_a_copy_that_has_completed_needs_nothing_while_the_hub_holds_its_quota():
    top, held, _ = running_job("j", 1, queue="q", on="n")
    done = job("j") | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}
    fleet = [flavor(), *queue("q", 4), *two_clusters(), *inside("east", done)]
    assert plan(*fleet, top, held, binding(top, east=1))["packing"][JOB]["nodes"] == {}


def test_a_pod_that_its_job_has_yet_to_count_has_succeeded():
    top = job("j", pods=2) | {"status": {"uncountedTerminatedPods": {"succeeded": ["a1"]}}}
    assert plan(node("n"), top, replica(top, "runs", "n"))["packing"][JOB]["nodes"] == {}


def torch(name, workers):
    launcher, worker = (
        {"spec": edited(pod_spec(gpus), "containers.0.resources.limits.cpu", 1)} for gpus in (0, 2)
    )
    roles = {
        "Master": {"template": launcher},
        "Worker": {"replicas": workers, "template": worker},
    }
    return manifest("kubeflow.org/v1", "PyTorchJob", name, spec={"pytorchReplicaSpecs": roles})


def for_torch(objects, placement):
    api = [{"groupVersion": "kubeflow.org/v1", "resources": [{"kind": "PyTorchJob"}]}]
    selectors = [{"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"}]
    return [
        edited(policy(placement), "spec.resourceSelectors", selectors),
        *(
            edited(o, "status.apiEnablements", api) if o["kind"] == "Cluster" else o
            for o in objects
        ),
    ]


@pytest.mark.parametrize("atomic", [False, True])
def test_only_atomic_checks_that_a_kind_without_replicas_fits_its_cluster(atomic):
    fleet = for_torch(cluster("east", node("n", 8)), ONE_CLUSTER)
    result = plan(*fleet, torch("t", 2), torch("u", 2), torch("v", 1), atomic=atomic)
    placed = [entry.get("clusters") for entry in result["bindings"].values()]
    assert placed == [{"east": 0}, {"east": 0}, None if atomic else {"east": 0}]
    assert result["packing"][TORCH]["nodes"] == {"east/n": 3}


def test_a_divided_kind_without_replicas_runs_whole_in_each_cluster_and_is_warned_about():
    result = plan(*for_torch(two_clusters(), BY_ROOM), torch("t", 1))
    assert result["bindings"][TORCH]["clusters"] == {"east": 0, "west": 0}
    assert sum(result["packing"][TORCH]["nodes"].values()) == 4
    assert [text for text in result["warnings"] if "counts no replicas" in text]


def test_an_object_without_pods_is_placed_but_not_packed():
    selectors = [{"apiVersion": "v1", "kind": "ConfigMap"}]
    head, *nodes = cluster("east", node("n"))
    api = [{"groupVersion": "v1", "resources": [{"kind": "ConfigMap"}]}]
    result = plan(
        edited(policy({}), "spec.resourceSelectors", selectors),
        edited(head, "status.apiEnablements", api),
        *nodes,
        manifest("v1", "ConfigMap", "c"),
    )
    assert result["bindings"] == {"default/configmap/c": {"clusters": {"east": 0}}}
    assert result["packing"] == {}


def with_kueue_in_east(*objects):
    kueue = inside("east", flavor(), *queue("q", 8))
    return [*cluster("east", node("a"), node("b")), *kueue, policy(BY_ROOM), *objects]


@pytest.mark.parametrize("in_member", [False, True])
def test_fill_gives_way_with_a_warning_for_pods_that_are_admitted_one_by_one(in_member):
    web = deployment("web", 3, queue="q")
    at_home = [node("a"), node("b"), flavor(), *queue("q", 8), web]
    result = plan(*(with_kueue_in_east(web) if in_member else at_home), strategy="fill")
    assert result["summary"]["podsPacked"] == 3
    assert result["warnings"] == [
        f"{WEB}: strategy: fill does not apply to pods admitted one by one; auto is used"
    ]


def test_a_members_new_workloads_belong_to_its_own_copy_when_fed_back():
    top = edited(deployment("web", 2, queue="q"), "metadata.uid", "in-hub")
    objects = with_kueue_in_east(top, *inside("east", edited(top, "metadata.uid", "in-east")))
    formed = [each for each in written(*objects) if each["kind"] == "Workload"]
    assert plan(*objects, *formed)["workloads"].keys() == plan(*objects)["workloads"].keys()


@pytest.mark.parametrize("isolated", [False, True])
def test_a_copy_that_shrinks_lists_only_the_workloads_that_it_keeps(isolated):
    top = deployment("web", 2, queue="q")
    objects = with_kueue_in_east(top)
    formed = [each for each in written(*objects) if each["kind"] == "Workload"]
    smaller = with_kueue_in_east(deployment("web", 1, queue="q"), binding(top, east=2))
    assert len(plan(*smaller, *formed, isolated=isolated)["workloads"]) == 1


def test_isolated_work_does_not_compete_with_a_workload_that_was_told_to_yield():
    held, pod = running("old", 4, queue="q", on="n")
    held["status"]["conditions"].append({"type": "Evicted", "status": "True"})
    objects = [flavor(), *queue("q", 4), node("n"), held, pod, workload("new", 4, queue="q", at=5)]
    result = plan(*objects, isolated=True)
    assert result["packing"]["default/new"]["nodes"] == {"n": 1}


def test_a_job_that_runs_without_its_workload_is_warned_about():
    top, held, pod = running_job("j", 1, queue="q", on="n")
    assert warnings(top, held, pod) == []
    assert warnings(top, pod) == [
        "Job default/j: it runs, but the input lacks its Workload, so it queues as if it were new"
    ]


def test_an_incomplete_pod_group_has_no_workload_written():
    metadata = {
        "labels": {QUEUE_LABEL: "q", "kueue.x-k8s.io/pod-group-name": "g"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "3"},
    }
    pod = manifest("v1", "Pod", "p", metadata=metadata, spec=pod_spec(1))
    assert plan(flavor(), *queue("q", 4), pod)["workloads"]["default/g"]["state"] == "pending"
    assert "Workload" not in {each["kind"] for each in written(flavor(), *queue("q", 4), pod)}


LIMITS = {"overall": {"cpu": 1}}


@pytest.mark.parametrize(
    ("obj", "field"),
    [
        (
            manifest("policy.karmada.io/v1alpha1", "FederatedResourceQuota", "x", spec=LIMITS),
            "spec.overall",
        ),
        (manifest("v1", "ResourceQuota", "x", spec={"hard": {"count/jobs.batch": 1}}), None),
        (edited(policy(), "spec.failover", {"application": {}}), None),
        (edited(job("j"), "spec.managedBy", "kueue.x-k8s.io/multikueue"), "spec.managedBy"),
    ],
)
def test_what_could_change_the_plan_but_is_not_modelled_is_warned_about(obj, field):
    assert [text.split(": ")[1] for text in warnings(obj)] == ([field] if field else [])


def test_a_what_if_that_scales_down_frees_the_fullest_nodes():
    live = [
        node("a"),
        node("b"),
        *running_deployment("web", "a", "a", "a", "b"),
        job("j", 3, pods=2),
    ]
    result = what_if(live, [deployment("web", 2)])
    assert result["packing"][WEB]["running"] == 2
    assert result["packing"][JOB]["nodes"] == {"a": 1, "b": 1}


def test_a_what_if_that_suspends_a_job_frees_its_room():
    top = job("old", 4)
    live = [node("n"), top, replica(top, "p", "n", 4), job("j", 4)]
    assert what_if(live, [edited(top, "spec.suspend", True)])["packing"][JOB]["nodes"] == {"n": 1}


def test_a_members_summary_follows_the_nodes_of_a_what_if():
    live = [*cluster("east", node("a")), policy(), job("j", 4, pods=2)]
    more = inside("east", node("b"))
    assert what_if(live, more)["packing"][JOB]["nodes"] == {"east/a": 1, "east/b": 1}
    assert what_if(live, [*more, live[0]])["bindings"][JOB]["unschedulable"]
    lost = what_if([*cluster("east", node("a"), node("b")), *live[2:]], without=["node/b"])
    assert lost["bindings"][JOB]["message"].endswith(f"has insufficient {GPU}")


@pytest.mark.parametrize(
    ("annotations", "options", "cpu"),
    [({}, None, 100), ({"ray.io/ft-enabled": "True"}, None, 200), ({}, {}, 200)],
)
def test_a_fault_tolerant_ray_head_asks_for_as_much_as_its_cleanup(annotations, options, cpu):
    container = {"name": "ray", "resources": {"requests": {"cpu": "100m", "memory": "1Gi"}}}
    head = {"template": {"spec": {"containers": [container]}}}
    spec = {"headGroupSpec": head, "gcsFaultToleranceOptions": options}
    ray = manifest("ray.io/v1", "RayCluster", "r", metadata={"annotations": annotations}, spec=spec)
    work = work_of(ray)
    assert work.pod_sets[0].charge == {"cpu": cpu, "memory": 2**30}


def full_of_one_job():
    """East's four GPUs run a Job that the hub admitted."""
    top, held, pod = running_job("j", 4, queue="q", on="n")
    head, *nodes = cluster("east", node("n"))
    head["status"]["resourceSummary"]["allocated"] = {GPU: 4, "pods": 1}
    bound = edited(binding(top, east=1), "spec.replicaRequirements.resourceRequest", {GPU: 4})
    fleet = [flavor(), *queue("q", 4), head, *nodes, policy(BY_ROOM)]
    return held, [*fleet, top, bound, *inside("east", pod)]


@pytest.mark.parametrize("options", [{}, {"atomic": True}, {"isolated": True}])
def test_propagated_work_that_was_told_to_yield_frees_its_cluster(options):
    held, fleet = full_of_one_job()
    held["status"]["conditions"].append({"type": "Evicted", "status": "True"})
    urgent = job("urgent", 4, queue="q", priority=9)
    result = plan(*fleet, held, urgent, priority_class(9), **options)
    assert result["packing"]["default/job/urgent"]["nodes"] == {"east/n": 1}


@pytest.mark.parametrize(("gpus", "pods"), [(1, 4), (2, 2)])
def test_a_propagated_job_that_a_what_if_reshapes_can_take_its_own_old_room(gpus, pods):
    held, fleet = full_of_one_job()
    result = what_if([*fleet, held], [job("j", gpus, pods=pods, queue="q")])
    assert result["packing"][JOB] == {"nodes": {"east/n": pods}, "unplaced": 0}


def test_under_atomic_a_flavors_labels_choose_the_cluster_for_a_kind_without_replicas():
    clusters = [*cluster("east", node("n", 8)), *cluster("west", node("n", labels={"pool": "a"}))]
    cpu = {"coveredResources": ["cpu", GPU], "flavors": [{"name": "plain", "resources": []}]}
    cpu["flavors"][0]["resources"] = [{"name": name, "nominalQuota": 9} for name in ("cpu", GPU)]
    kueue = [flavor(nodeLabels={"pool": "a"}), *queue("q", 0, resourceGroups=[cpu])]
    queued = edited(torch("t", 2), "metadata.labels", {QUEUE_LABEL: "q"})
    result = plan(*for_torch(clusters, ONE_CLUSTER), *kueue, queued, atomic=True)
    assert result["packing"][TORCH]["nodes"] == {"west/n": 3}


def apart_by(**labels):
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


@pytest.mark.parametrize("label", ["job-name", "batch.kubernetes.io/job-name"])
def test_a_job_that_is_not_yet_applied_keeps_its_pods_apart_by_its_name(label):
    top = job("j", pods=2, affinity=apart_by(**{label: "j"}))
    assert plan(node("a"), node("b"), top)["packing"][JOB]["nodes"] == {"a": 1, "b": 1}


def test_workers_keep_apart_by_the_role_that_their_controller_labels_them_with():
    rule = apart_by(**{"training.kubeflow.org/replica-type": "worker"})
    top = edited(torch("t", 2), "spec.pytorchReplicaSpecs.Worker.template.spec.affinity", rule)
    assert plan(node("a"), top)["packing"][TORCH]["unplaced"] == 1
    assert plan(node("a"), node("b"), top)["packing"][TORCH]["unplaced"] == 0


@pytest.mark.parametrize("isolated", [False, True])
def test_a_victim_in_the_hub_has_no_workload_left_in_its_member(isolated):
    held, fleet = full_of_one_job()
    evicts = queue("q", 4, preemption={"withinClusterQueue": "LowerPriority"})
    member = inside("east", flavor(), *queue("q", 4), *running_job("j", 4, queue="q", on="n")[:2])
    urgent = [job("urgent", 4, queue="q", priority=9), priority_class(9)]
    result = plan(*applied(fleet, evicts), held, *member, *urgent, isolated=isolated)
    assert {key: entry["state"] for key, entry in result["workloads"].items()} == {
        JOB: "preempted",
        "default/job/urgent": "admitted",
        "east:default/job/urgent": "admitted",
    }


def test_a_share_that_fits_no_node_names_its_cluster():
    result = plan(*two_clusters(), policy({}), job("j", pods=9))
    assert "of 1 node in east: " in result["packing"][JOB]["message"]
