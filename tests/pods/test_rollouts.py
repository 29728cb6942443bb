"""Rollouts and DaemonSets. test_real_controllers.py has those that a what-if starts."""

import pytest

import apportion
from tests import builders as make
from tests.manifests.fleets import annotated, edited, plan, what_if
from tests.pods.builders import (
    app,
    batch,
    cpu_node,
    existing_pod,
    outcomes,
    packed,
    replica_set,
    spec,
)

NODES = [cpu_node("elm"), cpu_node("fir")]
OLD, NEW = spec(2), spec(2, image="app:2")


@pytest.mark.parametrize(("status", "new"), [({"replicas": 4}, 3), (None, 1)])
def test_a_rollout_is_followed_to_its_end_if_its_controller_is_at_work(status, new):
    web = app("Deployment", "web", NEW, replicas=3) | {"status": status}
    pods = [*replica_set(web, "a", OLD, "elm", "elm", "fir"), *replica_set(web, "b", NEW, "")]
    nodes, unplaced, _ = packed(*NODES, web, *pods)["web"]
    assert (sum(nodes.values()), unplaced) == (new, 0)


def test_a_rollout_whose_first_pod_fits_may_still_get_stuck():
    web = app("Deployment", "web", spec(3), replicas=3)
    pods = [
        *replica_set(web, "a", spec(1), "elm", "elm", "elm"),
        *replica_set(web, "b", spec(3), ""),
    ]
    assert packed(*NODES, web, *pods)["web"] == ({"fir": 1}, 1, "rollout-stuck")


@pytest.mark.parametrize("strategy", ["best-fit", "kube-scheduler"])
def test_an_earlier_replica_sets_pod_that_fits_nowhere_holds_up_no_other(strategy):
    web = annotated(app("Deployment", "web", NEW, replicas=1), strategy=strategy)
    pods = [*replica_set(web, "a", spec(99), ""), *replica_set(web, "b", NEW, "")]
    assert packed(*NODES, web, *pods)["web"] == ({"elm": 1}, 0, None)


def test_the_pending_pods_of_both_revisions_wait_if_neither_fits():
    web = app("Deployment", "web", spec(98), replicas=1)
    pods = [*replica_set(web, "a", spec(99), ""), *replica_set(web, "b", spec(98), "")]
    assert packed(*NODES, web, *pods)["web"] == ({}, 2, "rollout-stuck")


def test_new_pods_that_never_became_ready_leave_the_rollout_undecided():
    web = app("Deployment", "web", NEW, replicas=2)
    owner, new = replica_set(web, "b", NEW, "fir")
    new["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    objects = [*NODES, *replica_set(web, "a", OLD, "elm", "elm"), owner, new]
    assert not plan(*objects, web).get("undecided")
    overdue = web | {"status": {"conditions": [{"type": "Progressing", "status": "False"}]}}
    assert "default/deployment/web" in plan(*objects, overdue)["undecided"]


def test_a_change_in_the_hub_rolls_out_in_the_member():
    web = app("Deployment", "web", spec(3), replicas=2)
    _, *pods = objects = replica_set(web, "a", spec(3), "elm", "fir")
    fleet = [make.policy(), *make.cluster("east", *map(cpu_node, ("elm", "fir"))), web]
    placed = make.policy()["spec"]["placement"]
    body = {"resource": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}
    body |= {"replicas": 2, "placement": placed, "clusters": [{"name": "east", "replicas": 2}]}
    fleet.append(
        make.manifest("work.karmada.io/v1alpha2", "ResourceBinding", "web-deployment", spec=body)
    )
    fleet += make.inside("east", *objects)
    assert len(pods) == 2
    assert packed(*fleet)["web"] == ({}, 0, None)
    changed = app("Deployment", "web", spec(3, image="app:2"), replicas=2)
    assert outcomes(what_if(fleet, [changed]))["web"] == ({}, 1, "rollout-stuck")


def test_a_daemon_set_goes_first_on_each_node_that_it_accepts_and_lacks():
    agent = app("DaemonSet", "agent", spec(nodeSelector={"os": "linux"}))
    nodes = [cpu_node(name, os="linux") for name in ("has", "lacks", "cordoned")]
    nodes[2]["spec"]["unschedulable"] = True
    nodes += [cpu_node("other"), make.node("tainted", labels={"os": "linux"}, taints=["own"])]
    found = packed(*nodes, agent, existing_pod("agent-a", "has", owner=agent), batch("j", 20))
    assert found["agent"] == ({"cordoned": 1, "lacks": 1}, 0, None)
    assert found["j"][0] == {"has": 3, "lacks": 3, "other": 4}


def test_a_daemon_sets_pod_goes_with_its_node():
    agent = app("DaemonSet", "agent")
    pods = [existing_pod(f"agent-{on}", on, owner=agent) for on in ("elm", "fir")]
    found = what_if([*NODES, agent, *pods], without=["node/fir"])
    assert outcomes(found) == {"agent": ({}, 0, None)}


def test_a_propagated_daemon_set_takes_room_in_the_member():
    policy = make.policy({})
    policy["spec"]["resourceSelectors"] = [{"apiVersion": "apps/v1", "kind": "DaemonSet"}]
    east, *nodes = make.cluster("east", *map(cpu_node, ("elm", "fir")))
    east = edited(
        east, "status.apiEnablements.1.resources.0", {"name": "daemonsets", "kind": "DaemonSet"}
    )
    found = packed(policy, east, *nodes, app("DaemonSet", "agent"))
    assert found["agent"] == ({"east/elm": 1, "east/fir": 1}, 0, None)


def test_diff_of_two_dumps_follows_a_template_that_was_edited_by_hand():
    store = app("StatefulSet", "store", spec(3), replicas=2)
    pods = [
        existing_pod(f"store-{n}", on, spec(3), owner=store) for n, on in enumerate(["elm", "fir"])
    ]
    larger = app("StatefulSet", "store", spec(5), replicas=2)
    (change,) = apportion.diff([*NODES, store, *pods], [*NODES, larger, *pods]).to_dict()["work"]
    assert (change["key"], change["change"]) == ("default/statefulset/store", "shrinks")


def test_a_queued_deployment_that_must_surge_is_undecided():
    web = make.deployment("web", 1, queue="q")
    workload, pod = make.running("web-a", 1, queue="q", on="n")
    workload["metadata"]["ownerReferences"] = pod["metadata"]["ownerReferences"] = make.owned_by(
        web
    )
    objects = [make.node("n"), make.flavor(), *make.queue("q", 1), web, workload, pod]
    changed = edited(web, "spec.template.spec.containers.0.image", "task:2")
    assert "default/deployment/web" in what_if(objects, [changed])["undecided"]
    recreated = edited(changed, "spec.strategy.type", "Recreate")
    assert not what_if(objects, [recreated]).get("undecided")


def test_topology_admission_leaves_room_for_a_daemon_sets_missing_pod():
    levels = {"levels": [{"nodeLabel": "kubernetes.io/hostname"}]}
    objects = [make.manifest(make.KUEUE, "Topology", "hosts", spec=levels), *make.queue("q", 4)]
    objects += [make.flavor(topologyName="hosts", nodeLabels={"pool": "a"})]
    objects += [make.node("n", labels={"pool": "a"}), make.job("wide", 4, queue="q")]
    agent = app("DaemonSet", "agent", make.pod_spec(1))
    states = [
        plan(*each)["workloads"]["default/job/wide"]["state"]
        for each in (objects, [*objects, agent])
    ]
    assert states == ["admitted", "pending"]
