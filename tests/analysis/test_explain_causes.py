"""The evidence of `explain`: holders, preemption, topology, policies, remedies and starts."""

import pytest

import apportion
from tests import builders as b
from tests.builders import GPU, flavor, job, node, queue, running, workload
from tests.conformance.cases import cases

START = 1767225600  # `b.time(0)`
ANY = {"reclaimWithinCohort": "Any"}
LOWER = {"withinClusterQueue": "LowerPriority"}


def explain(key, *objects, **options):
    return apportion.explain(key, objects, **options).to_dict()


def quota(found):
    return found["workloads"][found["key"]]["quota"]


def spared(found):
    groups = quota(found)["notPreempted"]
    return {each["workload"]: group["rule"] for group in groups for each in group["workloads"]}


def limited(objects, seconds):
    objects[0]["spec"]["maximumExecutionTimeSeconds"] = seconds
    return objects


def test_holders_have_their_time_unless_only_the_plan_admits_them():
    work = *running("old", 2, queue="q", on="n"), workload("a", 2, queue="q")
    found = explain("it", flavor(), *queue("q", 4), *work, workload("it", queue="q", at=5))
    holders = quota(found)["podSets"][0]["flavors"][0]["resources"][0]["holders"]
    assert {each["workload"]: (each["since"], each["planned"]) for each in holders} == {
        "default/old": (START, False),
        "default/a": (None, True),
    }
    assert "default/old" in found["answer"]


@pytest.mark.parametrize(
    ("preemption", "gpus", "priority", "rule", "words"),
    [
        ({}, 2, 9, "reclaimWithinCohort", "reclaimWithinCohort: Never"),
        ({"reclaimWithinCohort": "LowerPriority"}, 2, 5, "reclaimWithinCohort", "below 5"),
        (ANY, 3, 9, "borrowWithinCohort", "borrowWithinCohort: Never"),
        (
            ANY | {"borrowWithinCohort": {"policy": "LowerPriority"}},
            3,
            5,
            "borrowWithinCohort",
            "below 5",
        ),
        (
            ANY | {"borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": 4}},
            3,
            9,
            "borrowWithinCohort",
            "maxPriorityThreshold of 4",
        ),
        (ANY, 9, 9, "exceeds-quota", "never get more than 4"),
    ],
)
def test_the_setting_that_spares_a_borrower_is_named(preemption, gpus, priority, rule, words):
    queues = *queue("q", 2, cohortName="c", preemption=preemption), *queue("r", 2, cohortName="c")
    old = running("old", 4, queue="r", on="n", priority=5)
    found = explain(
        "it", flavor(), *queues, *old, workload("it", gpus, queue="q", priority=priority)
    )
    assert spared(found) == {"default/old": rule}
    assert words in quota(found)["notPreempted"][0]["message"]


def test_victims_that_would_not_free_enough_are_told_from_those_that_are_spared():
    low, high = (running(n, 2, queue="q", on="n", priority=p) for n, p in [("low", 1), ("high", 9)])
    it = workload("it", 3, queue="q", priority=5)
    found = explain("it", flavor(), *queue("q", 4, preemption=LOWER), *low, *high, it)
    assert spared(found) == {"default/low": "not-enough", "default/high": "withinClusterQueue"}


def test_fair_sharing_spares_a_queue_whose_share_is_lower():
    fair = {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]}
    config = {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}
    queues = [each for n in "qrs" for each in queue(n, 2, cohortName="c", preemption=ANY)]
    work = *running("old", 3, queue="r", on="n"), workload("it", 6, queue="q")
    found = explain("it", config | {"fairSharing": fair}, flavor(), *queues, *work)
    assert spared(found) == {"default/old": "fair-sharing"}


def test_a_topology_names_each_node_that_it_leaves_out_and_why():
    host, ready = "kubernetes.io/hostname", [{"type": "Ready", "status": "True"}]
    nodes = [
        node(name, labels={"rack": "r", host: name, "net": net}, taints=taints)
        for name, net, taints in [("a", "f", []), ("b", "f", ["x"]), ("c", "f", []), ("d", "s", [])]
    ]
    for each in nodes:
        each["status"]["conditions"] = ready
    nodes[2]["spec"] = {"unschedulable": True}
    levels = {"levels": [{"nodeLabel": "rack"}, {"nodeLabel": host}]}
    setup = b.manifest(b.KUEUE, "Topology", "t", spec=levels), *queue("q", 8), *nodes
    it = workload("it", 4, queue="q", pods=2)
    found = explain("it", flavor(nodeLabels={"net": "f"}, topologyName="t"), *setup, it)
    assert {each["cause"]: each["nodes"] for each in quota(found)["leftOutNodes"]} == {
        "cordoned": ["c"],
        "tainted x:NoSchedule": ["b"],
    }


def test_those_on_the_nodes_are_named_with_why_they_stay():
    old = b.pod("old", "n", 4)
    old["status"]["startTime"] = b.time(0)
    found = explain("it", node("n"), node("small", 1), old, b.pod("far", "small"), job("it", 2))
    (nodes,) = found["nodes"]
    assert [(each["work"], each["requests"], each["since"]) for each in nodes["holders"]] == [
        ("default/pod/old", {GPU: "4"}, START)
    ]
    assert "priority below" in nodes["notPreempted"]
    assert "default/pod/old" in found["answer"]
    effects = {each["changes"][0]["change"]: each["evicts"] for each in found["remedies"]}
    assert effects == {"priority": ["default/pod/old"], "nodes": []}


def test_a_remedy_names_the_work_that_it_would_pass():
    found = explain(
        "it", flavor(), *queue("q", 2), job("a", 2, queue="q"), job("it", 2, queue="q", at=1)
    )
    held = {each["changes"][0]["change"]: each["holdsBack"] for each in found["remedies"]}
    assert held == {"priority": ["default/job/a"], "quota": []}


def test_a_remedy_is_not_called_smallest_unless_every_smaller_size_was_tried():
    objects = flavor(), *queue("q", 0), workload("it", 8, queue="q")
    assert [each["smallest"] for each in explain("it", *objects)["remedies"]] == [True]
    assert [each["smallest"] for each in explain("it", *objects, plans=6)["remedies"]] == [False]


def test_the_start_follows_the_work_ahead_and_is_unknown_behind_work_without_a_limit():
    old = limited(running("old", 4, queue="q", on="n"), 100)
    waiting = [workload(name, 6, queue="q", at=at) for at, name in enumerate("abc", 1)]
    objects = flavor(), *queue("q", 8, queueingStrategy="StrictFIFO"), *old, *limited(waiting, 50)
    first, second, third = (explain(n, *objects, plans=0)["estimatedStart"] for n in "abc")
    assert (first - START, third) == (100, None)
    assert 150 <= second - START < 155  # each admission cycle takes a second


def test_no_start_is_given_while_a_pod_that_never_ends_has_the_node():
    old = limited(running("old", 2, queue="q", on="n"), 100)
    objects = flavor(), *queue("q", 4), node("n"), *old, workload("it", 4, queue="q")
    assert explain("it", *objects)["estimatedStart"] == START + 100
    assert explain("it", *objects, b.pod("server", "n"))["estimatedStart"] is None


def test_work_without_a_queue_gets_a_start_too_and_the_time_can_be_set():
    objects = (
        flavor(),
        *queue("q", 4),
        node("n"),
        *limited(running("old", 4, queue="q", on="n"), 100),
    )
    assert explain("it", *objects, job("it"))["estimatedStart"] == START + 100
    assert explain("it", *objects, job("it"), now=b.time(101))["state"] == "runs"


def policy(name, selector, namespace="default", **spec):
    selectors = [{"apiVersion": "apps/v1", "kind": "Deployment"} | selector]
    kind = "PropagationPolicy" if namespace else "ClusterPropagationPolicy"
    spec |= {"resourceSelectors": selectors, "placement": {}}
    metadata = {"namespace": namespace} if namespace else {}
    return b.manifest("policy.karmada.io/v1alpha1", kind, name, metadata=metadata, spec=spec)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (policy("other", {"name": "web"}, "", priority=9), "before a ClusterPropagationPolicy"),
        (policy("other", {}), "by its kind alone, and best more exactly"),
        (policy("other", {"name": "web"}), "name sorts first"),
        (policy("other", {"labelSelector": {"matchLabels": {"tier": "gold"}}}), "tier=gold"),
        (policy("other", {"apiVersion": "apps/v1beta1"}), "apps/v1beta1, not apps/v1"),
        (policy("other", {"kind": "StatefulSet", "name": "web"}), "the kind StatefulSet"),
    ],
)
def test_each_likely_policy_is_told_why_it_does_not_apply(other, words):
    fleet = *b.cluster("east", node("n")), b.deployment("web", 1), policy("far", {"kind": "Job"})
    best, second = explain("web", *fleet, policy("best", {"name": "web"}), other)["policies"]
    assert (best["name"], best["applies"], second["applies"]) == ("default/best", True, False)
    assert words in second["why"]


def test_work_that_no_policy_sends_anywhere_is_not_said_to_run():
    found = explain(
        "web", *b.cluster("east", node("n")), b.deployment("web", 1), policy("p", {"name": "webb"})
    )
    assert (found["state"], found["waitsAt"]) == ("waits", "place")
    assert "the name webb" in found["answer"]


def test_work_on_a_node_is_told_where_it_would_go_afresh():
    objects = flavor(), *queue("q", 4), node("n"), *running("old", 4, queue="q", on="n")
    found = explain("old", *objects)
    assert "is running" in found["answer"]
    assert [each["node"] for each in found["afresh"]["nodes"]["podSets"][0]["chosen"]] == ["n"]
    objects[3]["spec"] = {"unschedulable": True}
    assert not explain("old", *objects)["afresh"]["nodes"]["fits"]


def test_a_pod_that_is_preempted_from_its_node_is_told_by_whom():
    urgent = job("urgent", 4, priority=9)
    objects = node("n"), b.pod("old", "n", 4), b.priority_class(9), urgent
    found = explain("old", *objects)
    assert found["state"] == "evicted"
    assert "default/job/urgent would preempt it" in found["answer"]
    assert explain("urgent", *objects)["preempts"] == ["default/pod/old"]


def test_a_preference_that_keeps_kueue_from_seeking_victims_is_named():
    (case,) = (e.values[0] for e in cases("admit") if e.values[0]["id"] == "admit-fungibility-047")
    found = explain("team-b/w09", *case["objects"], plans=0)
    assert spared(found)["team-b/w01"] == "flavorFungibility"
