"""Admission that knows about clusters and nodes."""

import pytest

import apportion
from apportion._api.plans import make_plan, plan_options
from apportion._manifests.writing import write_manifests
from tests.builders import (
    KUEUE,
    cluster,
    flavor,
    inside,
    job,
    manifest,
    node,
    policy,
    priority_class,
    queue,
    running,
    workload,
)
from tests.manifests.fleets import applied, read

A, B = "default/job/a", "default/job/b"
EVICTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}


def plan(*objects):
    return apportion.plan(objects, atomic=True).to_dict()


def victims(result):
    return {key for key, each in result["workloads"].items() if each["state"] == "preempted"}


def test_quota_goes_to_work_that_can_run():
    fleet = [flavor(), *queue("q", 6), policy(), *cluster("east", node("m"), node("n"))]
    result = plan(*fleet, job("a", 6, queue="q"), job("b", 4, queue="q", at=1))
    assert result["workloads"][A]["state"] == "pending"
    assert list(result["bindings"]) == list(result["packing"]) == [B]


def test_a_flavor_with_no_fit_gives_way_to_the_next():
    flavors = [flavor(name, nodeLabels={"size": name}) for name in ("small", "large")]
    nodes = [node("s", 2, labels={"size": "small"}), node("l", 8, labels={"size": "large"})]
    result = plan(*flavors, *queue("q", {"small": 8, "large": 8}), *nodes, job("a", 4, queue="q"))
    assert result["workloads"][A]["podSets"]["main"]["flavors"] == {"nvidia.com/gpu": "large"}
    assert result["packing"][A]["nodes"] == {"l": 1}


def test_a_cluster_with_no_fit_gives_way_to_the_next():
    # Estimates count GPUs, and do not see that these pods need a node each.
    apart = {"containers": job("a")["spec"]["template"]["spec"]["containers"]}
    apart["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    clusters = [*cluster("east", node("n", 8)), *cluster("west", node("m", 1), node("n", 1))]
    result = plan(
        flavor(), *queue("q", 8), policy(), *clusters, job("a", pods=2, queue="q", **apart)
    )
    assert result["packing"][A]["nodes"] == {"west/m": 1, "west/n": 1}


def test_victims_are_taken_from_one_node_and_of_the_lowest_priority():
    busy = [
        *running("m1", 2, queue="q", on="m", priority=0),
        *running("m2", 2, queue="q", on="m", priority=2),
        *running("n1", 2, queue="q", on="n", priority=0),
        *running("n2", 2, queue="q", on="n", priority=1),
    ]
    fleet = [flavor(), *queue("q", 8, **EVICTS), node("m"), node("n"), priority_class(5)]
    result = plan(*fleet, *busy, job("a", 4, queue="q", priority=5))
    assert victims(result) == {"default/n1", "default/n2"}
    assert result["packing"][A]["nodes"] == {"n": 1}


def test_nobody_is_evicted_when_no_allowed_victims_give_a_fit():
    busy = [
        *running("low", 2, queue="q", on="n", priority=0),
        *running("high", 2, queue="q", on="n", priority=9),
    ]
    fleet = [flavor(), *queue("q", 6, **EVICTS), node("n"), priority_class(5)]
    result = plan(*fleet, *busy, job("a", 4, queue="q", priority=5))
    assert not victims(result)
    assert result["workloads"][A]["state"] == "pending"


def test_work_preempts_for_a_node_even_when_quota_is_free():
    fleet = [flavor(), *queue("q", 100, **EVICTS), node("n"), priority_class(5)]
    result = plan(*fleet, *running("old", 4, queue="q", on="n"), job("a", 4, queue="q", priority=5))
    assert victims(result) == {"default/old"}


def with_plan_applied(objects):
    options = plan_options(atomic=True, isolated=False, stages=None, strategy=None)
    first = make_plan(read(*objects), options).without_requeues()
    return applied(objects, write_manifests(first.fleet, first.outcome))


def nodes(result):
    return {key: each["nodes"] for key, each in result["packing"].items()}


def two_queues():
    """One cycle admits `a` first, since `b` borrows. By priority, `b` would take its node."""
    queues = [*queue("p", 8, cohortName="all"), *queue("q", 0, cohortName="all")]
    spare = [flavor(), priority_class(1), *queue("spare", 8, cohortName="all")]
    jobs = [job("a", 8, queue="p"), job("b", 4, queue="q", priority=1), job("c", 4, queue="q")]
    return [*spare, *queues, node("elm", 8), node("oak", 4), *jobs]


def test_admitted_work_keeps_its_nodes_before_its_pods_exist():
    expected = {A: {"elm": 1}, B: {"oak": 1}}
    assert nodes(plan(*two_queues())) == nodes(plan(*with_plan_applied(two_queues()))) == expected


@pytest.mark.parametrize("change", [node("oak", 2), node("oak", taints=["broken"])])
def test_work_whose_recorded_node_no_longer_fits_it_gets_another(change):
    objects = applied(with_plan_applied(two_queues()), [change, node("ash", 4)])
    assert nodes(plan(*objects))[B] == {"ash": 1}


@pytest.mark.parametrize(
    ("text", "expected"),
    [("{time} main@n=1", "n"), ("2020-01-01T00:00:00Z main@n=1", "m"), ("{time} n,@=", "m")],
    ids=["current", "of an earlier admission", "malformed"],
)
def test_recorded_nodes_count_only_for_their_own_admission(text, expected):
    admitted, _ = running("w", 1, queue="q", on="m")
    time = admitted["status"]["conditions"][0]["lastTransitionTime"]
    admitted["metadata"]["annotations"] = {"apportion.dev/assumed": text.format(time=time)}
    result = plan(flavor(), *queue("q", 8), node("m"), node("n"), admitted)
    assert nodes(result) == {"default/w": {expected: 1}}


@pytest.mark.parametrize(
    ("text", "expected"),
    [("main@o=1,main@p=1", "op"), ("main@o=2", "mn"), ("main@n=1,main@o=1", "mn")],
    ids=["passes", "host port", "affinity"],
)
def test_recorded_nodes_must_still_pass_the_filters(text, expected):
    apart = {"containers": job("a")["spec"]["template"]["spec"]["containers"]}
    apart["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    terms = [{"labelSelector": {}, "topologyKey": "zone"}]
    together = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    zones = [node(name, labels={"zone": zone}) for name, zone in zip("mnop", "aabb", strict=True)]
    work = job("a", pods=2, queue="q", affinity=together, **apart)
    objects = with_plan_applied([flavor(), *queue("q", 8), *zones, work])
    (annotations,) = (o["metadata"]["annotations"] for o in objects if o["kind"] == "Workload")
    time, _ = annotations["apportion.dev/assumed"].split()
    annotations["apportion.dev/assumed"] = f"{time} {text}"
    assert nodes(plan(*objects)) == {A: dict.fromkeys(expected, 1)}


def with_members(east, west):
    return [
        *(flavor(), priority_class(1), *queue("q", 8, **EVICTS), policy()),
        *cluster("east", node("n", 8)),
        *cluster("west", node("n", 4)),
        *inside("east", flavor(), *queue("q", east)),
        *inside("west", flavor(), *queue("q", west)),
    ]


def test_a_member_without_quota_gives_way_to_the_next():
    jobs = [job(name, 2, queue="q", at=at) for at, name in enumerate("abc")]
    result = plan(*with_members(east=2, west=2), *jobs)
    assert nodes(result) == {A: {"east/n": 1}, B: {"west/n": 1}}
    waiting = result["workloads"]["default/job/c"]
    assert (waiting["state"], waiting["reason"]) == ("pending", "not-admitted-in-member")
    explained = apportion.explain("default/job/c", [*with_members(2, 2), *jobs], atomic=True)
    assert "would not admit it" in str(explained.to_dict())


def test_the_hub_preempts_to_free_a_members_quota():
    objects = with_plan_applied([*with_members(east=2, west=0), job("a", 2, queue="q")])
    result = plan(*objects, job("b", 2, queue="q", priority=1))
    assert (victims(result), nodes(result)) == ({A}, {B: {"east/n": 1}})


def in_racks(**racks):
    """Nodes of these sizes, under a topology whose last level is the rack."""
    levels = [{"nodeLabel": "rack"}]
    return [
        manifest(KUEUE, "Topology", "racks", spec={"levels": levels}),
        flavor(topologyName="racks", nodeLabels={"pool": "main"}),
        *(priority_class(1), *queue("q", 99, **EVICTS)),
        *(
            node(f"{rack}{at}", gpus, labels={"rack": rack, "pool": "main"})
            for rack, sizes in racks.items()
            for at, gpus in enumerate(sizes)
        ),
    ]


def in_one_rack(name, gpus, **more):
    made = job(name, gpus, queue="q", **more)
    required = {"kueue.x-k8s.io/podset-required-topology": "rack"}
    made["spec"]["template"]["metadata"] = {"annotations": required}
    return made


def test_a_domain_with_no_fit_gives_way_to_the_next():
    # Rack x is the tighter fit for three GPUs, but no one node of it has as many.
    assert nodes(plan(*in_racks(x=(2, 2), y=(8,)), in_one_rack("a", 3))) == {A: {"y0": 1}}


def test_a_leader_and_its_workers_go_to_the_next_domain_together():
    request = {"required": "rack", "podSetGroupName": "all"}
    group = workload("w", 1, queue="q")
    group["spec"]["podSets"] = [
        {"name": name, "count": count, "template": template, "topologyRequest": request}
        for name, count, gpus in (("leader", 1, 3), ("workers", 2, 1))
        for template in [job("a", gpus)["spec"]["template"]]
    ]
    assert nodes(plan(*in_racks(x=(2, 2, 1), y=(8,)), group)) == {"default/w": {"y0": 3}}


def test_victims_may_free_another_domain_than_the_topologys_choice():
    objects = with_plan_applied([*in_racks(x=(2, 2), y=(8,)), in_one_rack("a", 8)])
    result = plan(*objects, in_one_rack("b", 3, priority=1))
    assert (victims(result), nodes(result)) == ({A}, {B: {"y0": 1}})
