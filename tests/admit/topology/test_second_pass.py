"""Slices and the second pass, as plans, explanations and simulations show them."""

import apportion
from tests.builders import GPU, KUEUE, flavor, manifest, node, queue, time, workload
from tests.simulation.fleets import lasting

HOST, RACK = "kubernetes.io/hostname", "rack"
CHECKED = {"admissionChecksStrategy": {"admissionChecks": [{"name": "nodes"}]}}


def racks(*sizes, gpus=64, **spec):
    """Nodes of four GPUs, named like a0 for the first of rack a."""
    levels = [{"nodeLabel": each} for each in (RACK, HOST)]
    controller = {"controllerName": "kueue.x-k8s.io/provisioning-request"}
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    nodes = [
        node(f"{rack}{index}", labels={RACK: rack, HOST: f"{rack}{index}"})
        for rack, size in zip("abc", sizes, strict=False)
        for index in range(size)
    ]
    return [
        manifest(KUEUE, "Topology", "racks", spec={"levels": levels}),
        manifest(KUEUE, "AdmissionCheck", "nodes", spec=controller),
        flavor(topologyName="racks"),
        *queue("q", gpus, **spec),
        *(each | {"status": each["status"] | ready} for each in nodes),
    ]


def asking(name, pods, at=0, **request):
    made = workload(name, 4, queue="q", pods=pods, at=at)
    made["spec"]["podSets"][0]["topologyRequest"] = request
    return made


def with_quota(made, conditions, status=(), **assignment):
    pods = made["spec"]["podSets"][0]["count"]
    given = {"count": pods, "flavors": {GPU: "plain"}, "resourceUsage": {GPU: 4 * pods}}
    made["status"] = dict(status) | {
        "admission": {"clusterQueue": "q", "podSetAssignments": [given | assignment]},
        "conditions": [
            {"type": kind, "status": "True", "reason": kind, "lastTransitionTime": time(0)}
            for kind in conditions
        ],
    }
    return made


def on_hosts(made, *hosts, lost=()):
    domains = [{"values": [each], "count": 1} for each in hosts]
    status = {"unhealthyNodes": [{"name": each} for each in lost]}
    assignment = {"levels": [HOST], "domains": domains}
    return with_quota(made, ("QuotaReserved", "Admitted"), status, topologyAssignment=assignment)


def provisioned(made, **update):
    check = {"name": "nodes", "state": "Ready", "podSetUpdates": [{"name": "main", **update}]}
    status = {"admissionChecks": [check]}
    return with_quota(made, ("QuotaReserved",), status, delayedTopologyRequest="Pending")


def without(name, objects):
    return [each for each in objects if each["metadata"]["name"] != name]


def entry(objects):
    return apportion.plan(objects).to_dict()["workloads"]["default/w"]


def test_a_count_that_the_slices_do_not_divide_gets_a_node_for_every_pod():
    slices = {"podSetSliceRequiredTopology": RACK, "podSetSliceSize": 2}
    nodes = entry([*racks(2, 2), asking("w", 3, **slices)])["podSets"]["main"]["nodes"]
    assert nodes == {"a0": 1, "a1": 1, "b0": 1}


def test_the_reason_names_the_slices():
    slices = {"podSetSliceRequiredTopology": RACK, "podSetSliceSize": 2}
    assert entry([*racks(3, 1), asking("w", 4, **slices)])["message"] == (
        "it needs 4 pods, each 2 within one rack, and at most 2 can fit on the nodes of flavor"
        " plain, even with no admitted work there"
    )
    upside_down = entry([*racks(4), asking("w", 2, required=HOST, **slices)])
    assert upside_down["reason"] == "impossible-topology"


def test_a_lost_node_is_replaced_in_its_rack_and_the_pods_follow():
    held = on_hosts(asking("w", 2, required=RACK), "b0", "b1", lost=["b1"])
    objects = [*without("b1", racks(1, 3)), held]
    document = apportion.plan(objects).to_dict()
    assert document["workloads"]["default/w"]["replacedNodes"] == ["b1"]
    assert document["packing"]["default/w"]["nodes"] == {"b0": 1, "b2": 1}
    answer = apportion.explain("default/w", objects).to_dict()["answer"]
    assert "has lost node b1, whose pods would move to b2" in answer


def test_work_with_no_replacement_is_evicted_and_starts_again_elsewhere():
    held = on_hosts(asking("w", 2, required=RACK), "b0", "b1", lost=["b1"])
    document = apportion.plan([*without("b1", racks(2, 2)), held]).to_dict()
    assert document["workloads"]["default/w"]["reason"] == "NodeFailures"
    again = document["settled"]["workloads"]["default/w"]
    assert again["podSets"]["main"]["nodes"] == {"a0": 1, "a1": 1}
    assert "b1 is lost, and no other node can take its pods" in again["restartedAfter"]


def test_a_lost_node_leaves_work_undecided_where_no_nodes_were_dumped():
    held = on_hosts(asking("w", 2, required=RACK), "b0", "b1", lost=["b1"])
    assert "default/w" in apportion.plan([*racks(), held]).to_dict()["undecided"]


def test_delayed_work_gets_the_nodes_that_its_check_selects():
    held = provisioned(asking("w", 2, required=RACK), nodeSelector={RACK: "b"})
    document = apportion.plan([*racks(2, 3, **CHECKED), held]).to_dict()
    assert document["workloads"]["default/w"]["new"]
    assert document["packing"]["default/w"]["nodes"] == {"b0": 1, "b1": 1}


def test_delayed_work_keeps_its_quota_while_it_finds_no_nodes():
    document = apportion.plan([*racks(1, **CHECKED), provisioned(asking("w", 2, required=RACK))])
    found = document.to_dict()["workloads"]["default/w"]
    assert (found["state"], found["reason"]) == ("reserved", "awaiting-topology")
    assert "needs 2 pods in one rack, and at most 1 can fit" in found["message"]
    assert not document.to_dict()["packing"]


def simulated(objects, **options):
    return apportion.simulate(objects, **options).to_dict()


def test_a_simulation_delays_the_topology_and_so_holds_quota_meanwhile():
    """Without the delay, `large` would get no quota, and `small` would start at once."""
    sizes = [("first", 1), ("large", 2), ("small", 1)]
    work = [lasting(100, asking(name, n, at, required=RACK)) for at, (name, n) in enumerate(sizes)]
    assert simulated([*racks(2, gpus=12), *work])["summary"]["seconds"] == 202
    assert simulated([*racks(2, gpus=12, **CHECKED), *work])["summary"]["seconds"] == 300


def test_an_outage_replaces_the_node_so_that_waiting_work_cannot_take_the_rest():
    """Had `w` lost its quota, the work of higher priority would have gone first."""
    urgent = lasting(10, asking("urgent", 2, 10, required=RACK))
    urgent["spec"]["priority"] = 1
    objects = [*racks(3), lasting(100, asking("w", 2, required=RACK)), urgent]
    summary = simulated(objects, outage="node/a0@50s")["summary"]
    assert (summary["seconds"], summary["wait"]["max"], summary["preemptions"]) == (160, 140, 0)
