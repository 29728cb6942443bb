import pytest

from apportion._model.pods import Pod
from apportion._model.work import Work
from tests.builders import (
    BY_ROOM,
    QUEUE_LABEL,
    cluster,
    deployment,
    flavor,
    inside,
    job,
    manifest,
    node,
    owned_by,
    pod,
    pod_spec,
    policy,
    priority_class,
    queue,
    running,
    workload,
)
from tests.manifests.fleets import (
    applied,
    conditions,
    edited,
    one,
    plan,
    read,
    replica,
    running_deployment,
    running_job,
    values,
    warnings,
    written,
)


def added(found):
    return {key: each["nodes"] for key, each in found["packing"].items() if each["nodes"]}


def states(found):
    return {key: each["state"] for key, each in found["workloads"].items()}


def reserved(found, name):
    return found["clusterQueues"][name]["flavorsReservation"][0]["resources"][0]["total"]


def settled():
    daemon = manifest("apps/v1", "DaemonSet", "agent", spec={"template": {"spec": pod_spec(1)}})
    done = edited(job("done", 4, queue="q"), "status", conditions(Complete=True))
    return [
        *(node("a", 4), node("b", 4), flavor(), *queue("q", 2)),
        *running_deployment("web", "a", "a"),
        *running_job("train", 2, queue="q", on="a"),
        *(done, edited(replica(done, "done-x", "b", 4), "status.phase", "Succeeded")),
        *(daemon, replica(daemon, "agent-a", "a", 0), replica(daemon, "agent-b", "b")),
        pod("etcd-b", "b", annotations={"kubernetes.io/config.mirror": "1"}),
    ]


def test_a_settled_dump_plans_nothing_and_counts_nothing_twice():
    found = plan(*settled())
    assert (added(found), found["warnings"], reserved(found, "q")) == ({}, [], "2")
    assert states(found) == {"default/job/train": "admitted"}
    assert not any(each["unplaced"] for each in found["packing"].values())


@pytest.mark.parametrize("with_replica_set", [True, False])
def test_raising_a_deployment_packs_only_the_new_replicas(with_replica_set):
    objects = [each for each in settled() if with_replica_set or each["kind"] != "ReplicaSet"]
    found = plan(*applied(objects, [deployment("web", 5)]))
    assert added(found) == {"default/deployment/web": {"b": 2}}
    assert found["packing"]["default/deployment/web"]["unplaced"] == 1


def test_a_terminating_pod_uses_room_and_is_replaced():
    top, replica_set, old = running_deployment("web", "a")
    old["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    found = plan(top, replica_set, old, node("a", 1), node("b", 1))
    assert added(found) == {"default/deployment/web": {"b": 1}}


def test_a_workload_takes_the_key_of_its_job():
    fleet = read(*running_job("train", 1, queue="q", on="a"))
    assert fleet.aliases == {"default/job-train-1a2b3": "default/job/train"}
    assert [each.owner for each in values(fleet, Pod)] == ["default/job/train"]


def test_pods_find_their_workload_when_the_job_is_not_in_the_input():
    _, held, its_pod = running_job("train", 1, queue="q", on="a")
    assert [each.owner for each in values(read(held, its_pod), Pod)] == ["default/job-train-1a2b3"]


def test_a_workload_of_an_earlier_job_of_that_name_is_dropped():
    top, held, _ = running_job("train", 1, queue="q", on="a")
    top["metadata"]["uid"], held["metadata"]["ownerReferences"][0]["uid"] = "new", "old"
    assert [each.admission for each in one(Work, top, held).workloads] == [None]


def test_preempting_a_job_frees_the_room_of_its_pods():
    found = plan(
        *(node("a", 2), flavor(), priority_class(9), job("urgent", 2, queue="q", priority=9)),
        *queue("q", 2, preemption={"withinClusterQueue": "LowerPriority"}),
        *running_job("train", 2, queue="q", on="a"),
    )
    assert states(found) == {"default/job/train": "preempted", "default/job/urgent": "admitted"}
    assert added(found) == {"default/job/urgent": {"a": 1}}


def test_a_queued_deployment_keeps_its_pods_workloads_and_forms_the_rest():
    _, replica_set, its_pod = running_deployment("web", "a")
    held, _ = running("pod-web-0", 1, queue="q", on="a")
    held["metadata"]["ownerReferences"] = owned_by(its_pod)
    top = deployment("web", 3, queue="q")
    for objects in ([replica_set, its_pod], []):
        found = plan(top, *objects, held, node("a"), flavor(), *queue("q", 2))
        assert sorted(states(found).values()) == ["admitted", "admitted", "pending"]
        assert states(found)["default/pod-web-0"] == "admitted"
        assert len(added(found)) == (1 if objects else 2)


def test_pods_count_towards_the_pod_set_that_their_labels_name():
    specs = {
        name: {"replicas": 1, "template": {"spec": pod_spec(1)}} for name in ("Master", "Worker")
    }
    top = manifest("kubeflow.org/v1", "PyTorchJob", "t", spec={"pytorchReplicaSpecs": specs})
    worker = replica(top, "t-w", "a", labels={"training.kubeflow.org/replica-type": "worker"})
    assert [each.pod_set for each in values(read(top, worker), Pod)] == ["worker"]
    unlabelled = [replica(top, name, "a") for name in ("t-0", "t-1")]
    assert [each.pod_set for each in values(read(top, *unlabelled), Pod)] == ["master", "worker"]


def test_pending_pods_of_an_unknown_owner_are_planned_one_by_one():
    owner = manifest("argoproj.io/v1alpha1", "Workflow", "flow")
    found = plan(owner, replica(owner, "step-1", "a"), replica(owner, "step-2", None), node("a"))
    assert added(found) == {"default/pod/step-2": {"a": 1}}


def test_jobs_that_own_each_other_are_still_planned():
    first, second = job("a"), job("b")
    first["metadata"]["ownerReferences"] = owned_by(second)
    second["metadata"]["ownerReferences"] = owned_by(first)
    assert len(values(read(first, second), Work)) == 2


def members(east=2, west=4):
    return [
        *cluster("east", node("n", 8)),
        *cluster("west", node("n", 4)),
        *inside("east", flavor(), *queue("q", east)),
        *inside("west", flavor(), *queue("q", west)),
        policy(),
    ]


def test_with_kueue_in_the_members_work_is_admitted_after_placement():
    found = plan(*members(east=2), job("a", 2, queue="q"), job("b", 2, queue="q", at=1))
    assert states(found) == {"east:default/job/a": "admitted", "east:default/job/b": "pending"}
    assert (reserved(found, "east:q"), reserved(found, "west:q")) == ("2", "0")
    assert added(found) == {"default/job/a": {"east/n": 1}}


def test_each_member_queues_its_own_share():
    objects = applied(members(east=8), [policy(BY_ROOM)])
    found = plan(*objects, job("a", 1, pods=6, queue="q"))
    assert found["bindings"]["default/job/a"]["clusters"] == {"east": 4, "west": 2}
    assert (reserved(found, "east:q"), reserved(found, "west:q")) == ("4", "2")


@pytest.mark.parametrize("atomic", [False, True])
def test_work_that_the_hub_admits_also_needs_the_quota_of_a_member_that_has_its_queue(atomic):
    found = plan(*members(), flavor(), *queue("q", 8), job("a", 2, queue="q"), atomic=atomic)
    assert states(found) == {"default/job/a": "admitted", "east:default/job/a": "admitted"}
    assert added(found) == {"default/job/a": {"east/n": 1}}


def test_a_members_copy_belongs_to_its_binding():
    hub = [*members(), job("a", 2, queue="q")]
    bindings = [each for each in written(*hub) if each["kind"] == "ResourceBinding"]
    copy = inside("east", *running_job("a", 2, queue="q", on="n"))
    for objects in (hub, members()):
        found = plan(*objects, *bindings, *copy)
        assert list(states(found).values()) == ["admitted"]
        assert (added(found), reserved(found, "east:q"), len(found["bindings"])) == ({}, "2", 1)


def test_a_members_pods_belong_to_a_deployment_that_only_the_hub_shows():
    hub = [*cluster("east", node("n", 8)), policy(), deployment("web", 2)]
    pods = inside("east", *running_deployment("web", "n", "n")[2:])
    found = plan(*applied([*hub, *written(*hub), *pods], [deployment("web", 3)]))
    assert found["bindings"]["default/deployment/web"]["clusters"] == {"east": 3}
    assert added(found) == {"default/deployment/web": {"east/n": 1}}


def test_a_members_own_work_is_keyed_by_its_cluster():
    found = plan(*members(), *inside("west", job("a", 1, queue="q")))
    assert states(found) == {"west:default/job/a": "admitted"}
    assert added(found) == {"west:default/job/a": {"west/n": 1}}


def test_a_kind_without_replicas_is_placed_whole():
    rule = edited(policy({}), "spec.resourceSelectors", [{"apiVersion": "v1", "kind": "ConfigMap"}])
    apis = [{"groupVersion": "v1", "resources": [{"kind": "ConfigMap"}]}]
    east = edited(cluster("east")[0], "status.apiEnablements", apis)
    found = plan(rule, east, manifest("v1", "ConfigMap", "c"))
    assert found["bindings"]["default/configmap/c"]["clusters"] == {"east": 0}


def test_a_workload_and_a_binding_may_share_a_name():
    resource = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}
    spec = {"resource": resource, "placement": {}}
    binding = manifest("work.karmada.io/v1alpha2", "ResourceBinding", "x", spec=spec)
    found = plan(binding, workload("x", queue="q"), *cluster("east"))
    assert (list(found["workloads"]), list(found["bindings"])) == (["default/x"], ["default/x"])


def test_work_with_no_policy_is_warned_about_when_only_members_have_nodes():
    (found,) = warnings(*cluster("east", node("n")), job("a"))
    assert found == "Job default/a: no policy selects it, and only member clusters have nodes"


def test_a_queue_label_on_the_template_queues_each_pod():
    given = edited(deployment("d", 2), "spec.template.metadata.labels", {QUEUE_LABEL: "q"})
    found = plan(given, flavor(), *queue("q", 1))
    assert sorted(states(found).values()) == ["admitted", "pending"]


def test_a_workload_that_is_smaller_than_its_job_wins_with_a_warning():
    objects = applied(running_job("train", 1, queue="q", on="a"), [job("train", pods=3, queue="q")])
    assert "has 1 of its job's 3 pods" in warnings(*objects)[0]
    assert values(read(*objects), Work)[0].workloads[0].pod_sets[0].count == 1


def test_formed_workloads_avoid_the_names_of_other_workloads():
    top = deployment("d", 2, queue="q")
    name = values(read(top), Work)[0].workloads[0].name
    assert len(plan(top, workload(name, queue="q"))["workloads"]) == 3


def pending(name, gpus, owners):
    metadata = {"ownerReferences": owners}
    return manifest("v1", "Pod", name, metadata=metadata, spec=pod_spec(gpus))


def test_old_pods_that_fit_nowhere_do_not_block_a_rollout_that_names_a_strategy():
    web = edited(deployment("web", 3), "metadata.annotations", {"apportion.dev/strategy": "auto"})
    objects = [node("n", 4), web]
    for name, gpus, count in (("old", 8, 3), ("new", 1, 2)):
        owned = {"ownerReferences": owned_by(web)}
        replica_set = manifest("apps/v1", "ReplicaSet", name, metadata=owned, spec={})
        objects += [replica_set]
        pods = [pending(f"{name}-{n}", gpus, owned_by(replica_set)) for n in range(count)]
        objects += [edited(each, "metadata.labels.pod-template-hash", name) for each in pods]
    assert added(plan(*objects)) == {"default/deployment/web": {"n": 2}}


@pytest.mark.parametrize("controller", [True, False])
def test_a_pod_is_part_of_a_job_only_if_the_job_controls_it(controller):
    done = job("done") | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}
    owners = [owned_by(done)[0] | {"uid": "1", "controller": controller}]
    expected = {} if controller else {"default/pod/after": {"n": 1}}
    assert added(plan(node("n"), done, pending("after", 1, owners))) == expected
