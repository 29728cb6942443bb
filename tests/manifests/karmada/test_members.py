"""What each member runs of propagated work."""

import pytest

import apportion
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
    policy,
    priority_class,
    queue,
    time,
)
from tests.manifests.fleets import applied, edited, plan, running_deployment, what_if, written

WEB = "default/deployment/web"
HALVES = {"replicaScheduling": {"replicaSchedulingType": "Divided"}}
IN_ASH = {"clusterAffinity": {"clusterNames": ["ash"]}}
LIMITS = "/spec/template/spec/containers/0/resources/limits/nvidia.com~1gpu"
MANAGED = "metadata.labels.karmada~io/managed"


def members():
    ash = cluster("ash", node("a1", 8), node("a2", 4, labels={"pool": "spot"}))
    birch = cluster("birch", node("b1", 8))
    return [edited(ash[0], "spec.region", "north"), *ash[1:], *birch]


def override(*patches, name="o", kind="OverridePolicy", selectors=None, target=None, **overriders):
    plaintext = [dict(zip(("operator", "path", "value"), each, strict=False)) for each in patches]
    target = target or {"clusterNames": ["ash"]}
    rule = {"targetCluster": target, "overriders": {"plaintext": plaintext, **overriders}}
    spec = {"resourceSelectors": selectors, "overrideRules": [rule]}
    return manifest("policy.karmada.io/v1alpha1", kind, name, spec=spec)


def replicas(count, **fields):
    return override(("replace", "/spec/replicas", count), **fields)


def added(found, key=WEB):
    """The pods that get nodes in ash and in birch, and those that get none."""
    entry = found["packing"][key]
    nodes = entry["nodes"].items()
    counts = [sum(n for at, n in nodes if at.startswith(name)) for name in ("ash", "birch")]
    return (*counts, entry["unplaced"])


def customization(script):
    spec = {
        "target": {"apiVersion": "apps/v1", "kind": "Deployment"},
        "customizations": {script: {}},
    }
    return manifest(
        "config.karmada.io/v1alpha1", "ResourceInterpreterCustomization", "s", spec=spec
    )


def copy_in(member, *nodes, is_managed=True):
    top, *rest = running_deployment("web", *nodes)
    return inside(member, edited(top, MANAGED, "true") if is_managed else top, *rest)


def placed(*objects):
    """The objects, with the bindings that a plan of them writes."""
    return applied(objects, written(*objects))


BY_NAME = [{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}]
NORTH = {
    "fieldSelector": {
        "matchExpressions": [{"key": "region", "operator": "In", "values": ["north"]}]
    }
}
OVERRIDES = [
    ([replicas(5)], (5, 2, 0)),
    ([replicas(4)], (4, 2, 0)),
    ([replicas(0, target={"exclude": ["ash"]})], (2, 0, 0)),
    ([replicas(5, target=NORTH)], (5, 2, 0)),
    ([replicas(5, selectors=[BY_NAME[0] | {"name": "other"}])], (2, 2, 0)),
    ([edited(replicas(5), "metadata.namespace", "other")], (2, 2, 0)),
    ([replicas(5, name="z", kind="ClusterOverridePolicy"), replicas(3)], (3, 2, 0)),
    ([replicas(5, name="a", selectors=BY_NAME), replicas(3, name="z")], (5, 2, 0)),
    ([override(("replace", LIMITS, 8))], (1, 2, 1)),
    ([override(("add", "/spec/template/spec/nodeSelector", {"pool": "none"}))], (0, 2, 2)),
    ([override(("add", "/spec/template/spec/containers/0/env/-", {"name": "A"}))], (2, 2, 0)),
]


@pytest.mark.parametrize(("overrides", "expected"), OVERRIDES)
def test_a_member_gets_the_object_as_the_overrides_leave_it(overrides, expected):
    found = plan(*members(), policy(HALVES), deployment("web", 4), *overrides)
    assert found["bindings"][WEB]["clusters"] == {"ash": 2, "birch": 2}
    assert (added(found), found["undecided"]) == (expected, {})


def test_an_override_that_cannot_be_applied_leaves_the_work_undecided():
    missing = override(("replace", "/spec/template/spec/nodeSelector/pool", "spot"))
    found = plan(*members(), policy(HALVES), deployment("web", 4), missing)
    assert "nodeSelector/pool" in str(found["undecided"][WEB])


def test_an_override_of_an_object_that_was_not_dumped_leaves_it_undecided():
    bindings = written(*members(), policy(HALVES), deployment("web", 4))
    assert not plan(*members(), *bindings)["undecided"]
    assert plan(*members(), *bindings, replicas(5))["undecided"]


def test_an_override_can_choose_the_members_queue():
    labels = [{"operator": "add", "value": {QUEUE_LABEL: "q"}}]
    queues = inside("ash", flavor(), *queue("q", 1))
    objects = [*members(), policy(IN_ASH), job("j", 2), override(labelsOverrider=labels), *queues]
    assert plan(*objects)["workloads"]["ash:default/job/j"]["reason"] == "exceeds-quota"


def test_a_new_override_rolls_a_running_copy_out():
    fleet = [*placed(*members(), policy(IN_ASH), deployment("web", 2)), *copy_in("ash", "a1", "a1")]
    assert added(plan(*fleet)) == (0, 0, 0)
    assert added(what_if(fleet, [replicas(3)])) == (1, 0, 0)
    to_spot = override(("add", "/spec/template/spec/nodeSelector", {"pool": "spot"}))
    assert what_if(fleet, [to_spot])["packing"][WEB]["nodes"] == {"ash/a2": 2}


@pytest.mark.parametrize(
    ("suspension", "expected"),
    [
        ({"dispatching": True}, (0, 0, 4)),
        ({"dispatchingOnClusters": {"clusterNames": ["ash"]}}, (0, 2, 2)),
    ],
)
def test_suspended_work_is_placed_but_gets_no_pods(suspension, expected):
    objects = [
        *members(),
        edited(policy(HALVES), "spec.suspension", suspension),
        deployment("web", 4),
    ]
    for found in (plan(*objects), plan(*placed(*objects))):
        assert found["bindings"][WEB]["clusters"] == {"ash": 2, "birch": 2}
        assert (added(found), found["packing"][WEB]["reason"]) == (
            expected,
            "dispatching-suspended",
        )
    assert added(what_if(placed(*objects), [policy(HALVES)])) == (2, 2, 0)


def test_a_suspended_copy_stays_as_it_is_when_the_hubs_object_changes():
    held = edited(policy(IN_ASH), "spec.suspension.dispatching", True)
    fleet = [*placed(*members(), held, deployment("web", 2)), *copy_in("ash", "a1", "a1")]
    assert added(what_if(fleet, [deployment("web", 5, 2)])) == (0, 0, 0)


def test_suspended_work_is_not_said_to_run_in_a_member_without_nodes():
    held = edited(policy(IN_ASH), "spec.suspension.dispatching", True)
    assert WEB in plan(members()[0], held, deployment("web", 2))["undecided"]


OVERWRITE = "metadata.annotations.work~karmada~io/conflict-resolution"


@pytest.mark.parametrize(
    ("in_policy", "on_object", "expected"),
    [
        ("Abort", "", (0, 0, 3)),
        ("Overwrite", "", (2, 0, 0)),
        ("Abort", "overwrite", (2, 0, 0)),
        ("Overwrite", "abort", (0, 0, 3)),
    ],
)
def test_a_members_own_object_is_replaced_only_on_request(in_policy, on_object, expected):
    sending = edited(policy(IN_ASH), "spec.conflictResolution", in_policy)
    web = edited(deployment("web", 3), OVERWRITE, on_object)
    found = plan(*members(), sending, web, *copy_in("ash", "a1", is_managed=False))
    assert added(found) == expected
    assert (f"ash:{WEB}" in found["packing"]) == bool(expected[2])


def test_a_namesake_in_another_member_is_that_members_own_work():
    own = copy_in("birch", "b1", is_managed=False)
    own[0]["spec"]["replicas"] = 2
    found = plan(*members(), policy(IN_ASH), deployment("web", 3), *own)
    assert (added(found), added(found, f"birch:{WEB}")) == ((3, 0, 0), (0, 1, 0))


def test_a_copy_that_retains_its_replicas_ignores_the_hubs_but_a_new_one_takes_its_share():
    label = "metadata.labels.resourcetemplate~karmada~io/retain-replicas"
    web = edited(deployment("web", 6), label, "true")
    assert added(plan(*members(), policy(HALVES), web, *copy_in("ash", "a1"))) == (0, 3, 0)


def test_a_script_that_retains_fields_leaves_a_copy_of_another_size_undecided():
    script = customization("retention")
    fleet = [*placed(*members(), policy(IN_ASH), deployment("web", 2)), script]
    assert not plan(*fleet, *copy_in("ash", "a1", "a1"))["undecided"]
    assert WEB in plan(*fleet, *copy_in("ash", "a1"))["undecided"]


def test_work_that_the_hub_admits_to_a_flavors_nodes_gets_the_members_defaults_and_priority():
    limits = [{"type": "Container", "default": {"cpu": 40}}]
    limit_range = manifest("v1", "LimitRange", "defaults", spec={"limits": limits})
    ash = cluster("ash", node("a1", 4, labels={"pool": "spot"}))
    fleet = [*ash, policy(IN_ASH), flavor(nodeLabels={"pool": "spot"}), *queue("q", 4)]
    limited = plan(*fleet, *inside("ash", limit_range), job("j", pods=2, queue="q"))
    assert added(limited, "default/job/j") == (1, 0, 1)
    busy = inside("ash", pod("low", "a1", 4), priority_class(9))
    urgent = plan(*fleet, *busy, job("j", queue="q", priority=9))
    assert urgent["packing"]["default/job/j"]["preempts"] == ["ash:default/pod/low"]


def test_diff_counts_the_pods_that_an_override_leaves():
    fleet = [*members(), policy(IN_ASH), deployment("web", 3)]
    (change,) = apportion.diff(fleet, with_=[replicas(1)]).to_dict()["work"]
    assert (change["change"], change["after"]["pods"], change["harm"]) == ("shrinks", 1, True)


def prioritised(name, value):
    made = edited(policy(BY_ROOM), "spec.resourceSelectors", [BY_NAME[0] | {"name": name}])
    made["metadata"]["name"] = name
    return edited(made, "spec.schedulePriority", {"priorityClassName": f"p{value}"})


def test_a_policys_schedule_priority_decides_who_gets_the_room():
    objects = [*members(), deployment("a", 20), deployment("web", 20), prioritised("a", 1)]
    objects += [prioritised("web", 2), priority_class(1)]
    assert plan(*objects, priority_class(2))["bindings"]["default/deployment/a"]["unschedulable"]
    lacking = plan(*objects)
    assert lacking["bindings"][WEB]["reason"] == "missing-schedule-priority"
    assert (lacking["summary"]["unschedulable"], lacking["summary"]["settled"]) == (1, 0)
    assert len(written(*objects)) == 1
    bindings = written(*objects, priority_class(2))
    assert [each["spec"]["schedulePriority"]["priority"] for each in bindings] == [1, 2]


@pytest.mark.parametrize(("result", "expected"), [("", ["ash", "birch"]), ("Successful", ["ash"])])
def test_a_rebalancer_reschedules_what_it_has_no_result_for(result, expected):
    fleet = [*placed(*members()[:3], policy(BY_ROOM), deployment("web", 4)), *members()[3:]]
    named = BY_NAME[0] | {"namespace": "default"}
    status = {"observedWorkloads": [{"workload": named, "result": result}]}
    again = manifest(
        "apps.karmada.io/v1alpha1",
        "WorkloadRebalancer",
        "r",
        metadata={"creationTimestamp": time(9)},
        spec={"workloads": [named]},
        status=status,
    )
    assert list(plan(*fleet, again)["bindings"][WEB]["clusters"]) == expected


def database():
    """A kind that Karmada cannot count, with the objects that its operator has made in ash."""
    api, apis = (
        "example.com/v1",
        [{"groupVersion": "example.com/v1", "resources": [{"kind": "Base"}]}],
    )
    fleet = [
        edited(o, "status.apiEnablements", apis) if o["kind"] == "Cluster" else o for o in members()
    ]
    sending = edited(
        policy({"spreadConstraints": [{"maxGroups": 1}]}),
        "spec.resourceSelectors",
        [{"apiVersion": api, "kind": "Base"}],
    )
    base = manifest(api, "Base", "db")
    shard = manifest(api, "Shard", "db-0", metadata={"ownerReferences": owned_by(base)})
    child = edited(deployment("db-0", 2, 3), "metadata.ownerReferences", owned_by(shard))
    pods = [pod(f"db-0-{n}", "a1", 3, ownerReferences=owned_by(child)) for n in range(2)]
    made = inside("ash", edited(base, MANAGED, "true"), shard, child, *pods)
    return [*placed(*fleet, sending, base), *made]


def test_an_operators_children_belong_to_their_propagated_owner_and_move_with_it():
    found = plan(*database())
    assert (list(found["packing"]), added(found, "default/base/db")) == (
        ["default/base/db"],
        (0, 0, 0),
    )
    moved = what_if(database(), without=["cluster/ash"])
    assert added(moved, "default/base/db") == (0, 2, 0)


def test_a_change_to_what_only_a_script_counts_outdates_its_binding():
    script = customization("replicaResource")
    fleet = [*placed(*members(), policy(BY_ROOM), deployment("web", 2)), script]
    assert not plan(*fleet)["undecided"]
    assert WEB in what_if(fleet, [deployment("web", 3)])["undecided"]
