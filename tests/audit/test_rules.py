"""Each rule of `audit`: on a fleet with that one fault, and on its look-alikes that are sound."""

from itertools import combinations
from random import Random

import pytest

import apportion
from apportion._audit import RULES
from apportion._audit.shortfall import unmet_groups
from harness.machine import ROOT
from tests.audit.fleets import (
    JOBS,
    check,
    cluster_queue,
    cohort,
    edited,
    local_queue,
    namespace,
    on,
    propagation,
    research,
    sound,
    topology,
)
from tests.builders import GPU, cluster, flavor, inside, job, node, priority_class
from tests.pods.builders import app, cpu_node, replica_set, spec

A100 = {"gpu": "a100"}
SPOT = {"key": "spot", "effect": "NoSchedule"}
TOLERATES = {"tolerations": [{"key": "spot", "operator": "Exists"}]}
RECLAIMS = {"reclaimWithinCohort": "Any"}
RESEARCH, FLAVOR = "ClusterQueue research", "ResourceFlavor a100"
POLICY = "ClusterPropagationPolicy p"
TAINTED = [node(name, 4, labels=A100, taints=["spot"]) for name in ("n1", "n2")]
MEMBERS = [*cluster("east", node("e", 4)), *cluster("west", node("w", 4))]


def needs(name):
    return {"admissionChecksStrategy": {"admissionChecks": [{"name": name}]}}


def limited(**limits):
    return {"a100": {"nominalQuota": 4} | limits}


def other(quota=4, **fields):
    return cluster_queue("other", quota if type(quota) is dict else {"a100": quota}, **fields)


def faults(objects, **options):
    findings = apportion.audit(objects, **options).rows()
    return [(each["rule"], each["object"]) for each in findings if each["severity"] != "note"]


FAULTS = {
    "a misspelt flavor": ([research({"a1000": 8})], "missing-flavor", RESEARCH),
    "a LocalQueue that leads nowhere": (
        [local_queue("default", "reserch")],
        "missing-cluster-queue",
        "LocalQueue default/main",
    ),
    "a job in no queue": ([job("j", queue="mian")], "missing-local-queue", "Job default/j"),
    "a missing check": ([check("a"), research(**needs("b"))], "missing-admission-check", RESEARCH),
    "a missing topology": (
        [topology("t", "gpu"), flavor("a100", nodeLabels=A100, topologyName="u")],
        "missing-topology",
        FLAVOR,
    ),
    "a missing priority class": (
        [priority_class(1), job("j", queue="main", priority=2)],
        "missing-priority-class",
        "Job default/j",
    ),
    "a held queue": ([research(stopPolicy="Hold")], "queue-inactive", RESEARCH),
    "a held LocalQueue": (
        [local_queue("default", "research", stopPolicy="Hold")],
        "queue-inactive",
        "LocalQueue default/main",
    ),
    "an inactive check": (
        [
            check("a", status={"conditions": [{"type": "Active", "status": "False"}]}),
            research(**needs("a")),
        ],
        "queue-inactive",
        RESEARCH,
    ),
    "a cycle of cohorts": (
        [cohort("a", parentName="b"), cohort("b", parentName="a"), research(cohortName="a")],
        "queue-inactive",
        RESEARCH,
    ),
    "no selector": ([research(namespaceSelector=None)], "queue-selects-no-namespace", RESEARCH),
    "a selector that matches nothing": (
        [research(namespaceSelector={"matchLabels": {"team": "m1"}})],
        "queue-selects-no-namespace",
        RESEARCH,
    ),
    "a LocalQueue outside the selector": (
        [
            research(namespaceSelector={"matchLabels": {"team": "ml"}}),
            namespace("b"),
            local_queue("b", "research"),
        ],
        "namespace-not-selected",
        "LocalQueue b/main",
    ),
    "a flavor with no node": (
        [flavor("h100", nodeLabels={"gpu": "h100"}), research({"a100": 8, "h100": 8})],
        "flavor-matches-no-node",
        "ResourceFlavor h100",
    ),
    "a taint that no job tolerates": (
        [flavor("a100", nodeLabels=A100, nodeTaints=[SPOT]), job("j", queue="main")],
        "flavor-taint-not-tolerated",
        FLAVOR,
    ),
    "tainted nodes": (TAINTED, "flavor-taint-not-tolerated", FLAVOR),
    "too much quota": ([research(9)], "quota-beyond-hardware", FLAVOR),
    "too much quota in two queues": ([other(1)], "quota-beyond-hardware", FLAVOR),
    "a GPU node in no flavor": ([node("n3", 8)], "hardware-without-quota", "Node n3"),
    "a borrowing limit with no lender": (
        [
            research(limited(borrowingLimit=2), cohortName="c"),
            other(limited(lendingLimit=0), cohortName="c"),
        ],
        "borrowing-without-effect",
        RESEARCH,
    ),
    "a lending limit with no borrower": (
        [research(limited(lendingLimit=2), cohortName="c"), other(cohortName="cc")],
        "borrowing-without-effect",
        RESEARCH,
    ),
    "reclaiming in no cohort": (
        [research(preemption=RECLAIMS)],
        "preemption-without-effect",
        RESEARCH,
    ),
    "reclaiming from a queue that cannot borrow": (
        [
            research(4, cohortName="c", preemption=RECLAIMS),
            other(limited(borrowingLimit=0), cohortName="c"),
        ],
        "preemption-without-effect",
        RESEARCH,
    ),
    "a misspelt field": ([research(cohortNmae="c")], "misspelt-field", RESEARCH),
    "a job that fits no node": ([job("j", 6, queue="main")], "work-stranded", "Job default/j"),
}
FLEET_FAULTS = {
    "a misspelt cluster": ([propagation("p", placement=on("east", "wset"))], "missing-cluster"),
    "a reserved namespace": (
        [propagation("p", JOBS | {"kind": "CronJob", "namespace": "kube-system"})],
        "policy-selects-nothing",
    ),
    "another name": ([propagation("p", JOBS | {"name": "k"})], "policy-selects-nothing"),
    "an old version": (
        [propagation("p", JOBS | {"apiVersion": "batch/v1beta1"})],
        "policy-selects-nothing",
    ),
    "a misspelt kind": ([propagation("p", JOBS | {"kind": "Jbo"})], "policy-selects-nothing"),
    "a rival that wins its work": (
        [propagation("p"), propagation("q", JOBS | {"name": "j"})],
        "policy-shadowed",
    ),
    "a rival that would win any work": (
        [
            propagation("p", JOBS | {"labelSelector": {"matchLabels": {"a": "b"}}}),
            propagation("q", priority=1),
        ],
        "policy-shadowed",
    ),
    "a label of no cluster": (
        [
            propagation(
                "p", placement={"clusterAffinity": {"labelSelector": {"matchLabels": {"a": "b"}}}}
            )
        ],
        "policy-without-cluster",
    ),
    "a spread over too many": (
        [propagation("p", placement={"spreadConstraints": [{"minGroups": 3}]})],
        "policy-without-cluster",
    ),
}
SOUND = {
    "nothing more": [],
    "work that only waits": [job("j", 4, pods=2, queue="main"), job("k", queue="main", at=1)],
    "less quota than hardware": [research(2)],
    "a node without GPUs": [node("system", 0)],
    "a GPU node for work with no queue": [node("n3", 8), job("j")],
    "a cohort that shares": [
        research(limited(borrowingLimit=2), cohortName="c", preemption=RECLAIMS),
        other(limited(lendingLimit=2), cohortName="c"),
    ],
    "taints that the flavor tolerates": [*TAINTED, flavor("a100", nodeLabels=A100, **TOLERATES)],
    "taints that a job tolerates": [*TAINTED, job("j", queue="main", **TOLERATES)],
    "taints that the flavor declares": [
        *TAINTED,
        flavor("a100", nodeLabels=A100, nodeTaints=[SPOT]),
    ],
    "a cordon": [node("n1", 4, labels=A100, taints=["node.kubernetes.io/unschedulable"])],
    "a flavor whose nodes are provisioned": [
        check("a", "kueue.x-k8s.io/provisioning-request"),
        flavor("h100", nodeLabels={"gpu": "h100"}),
        research({"a100": 8, "h100": 8}, **needs("a")),
    ],
}


@pytest.mark.parametrize(("changes", "rule", "subject"), FAULTS.values(), ids=FAULTS)
def test_a_fault_gives_one_finding(changes, rule, subject):
    assert faults(edited(sound(), *changes)) == [(rule, subject)]


@pytest.mark.parametrize(("changes", "rule"), FLEET_FAULTS.values(), ids=FLEET_FAULTS)
def test_a_policy_with_a_fault_gives_one_finding(changes, rule):
    assert faults([*MEMBERS, job("j"), *changes]) == [(rule, POLICY)]


@pytest.mark.parametrize("changes", SOUND.values(), ids=SOUND)
def test_a_sound_fleet_has_no_error_or_warning(changes):
    assert faults(edited(sound(), *changes)) == []


def test_a_fallback_policy_and_one_without_work_are_sound():
    narrow = propagation("q", JOBS | {"name": "j"})
    assert faults([*MEMBERS, job("j"), job("k"), propagation("p"), narrow]) == []
    assert faults([*MEMBERS, propagation("p"), narrow]) == []


@pytest.mark.parametrize(
    "kind", ["ResourceFlavor", "ClusterQueue", "LocalQueue", "Node", "Namespace"]
)
def test_a_kind_that_the_input_lacks_is_a_note(kind):
    selecting = research(namespaceSelector={"matchLabels": {"team": "ml"}})
    objects = edited(edited(sound(), selecting, job("j", queue="main")), without=[kind])
    found = [(each["rule"], each["object"]) for each in apportion.audit(objects).rows()]
    assert ("kind-not-in-input", f"{kind} *") in found
    assert faults(objects) == []


def test_a_rollout_is_a_finding_only_if_it_gets_stuck():
    def rolling_out(cpus):
        web = app("Deployment", "web", spec(cpus), replicas=2)
        pods = [
            *replica_set(web, "a", spec(3), "elm", "fir"),
            *replica_set(web, "b", spec(cpus), ""),
        ]
        return [cpu_node("elm"), cpu_node("fir"), web, *pods]

    assert faults(rolling_out(2)) == [("rollout-cannot-finish", "Deployment default/web")]
    assert faults(rolling_out(1)) == []


def test_deleting_the_last_flavor_in_a_what_if_is_an_error():
    deleted = flavor("a100") | {"$patch": "delete"}
    assert ("missing-flavor", RESEARCH) in faults(sound(), with_=deleted)


def test_flavors_that_share_nodes_are_counted_together():
    shared = [flavor("any"), node("n3", 4), flavor("apart", nodeLabels={"gpu": "t4"})]
    fleet = edited(sound(), *shared, node("t", 4, labels={"gpu": "t4"}))
    assert faults(edited(fleet, research({"a100": 8, "any": 4, "apart": 4}))) == []
    findings = apportion.audit(edited(fleet, research({"a100": 8, "any": 9}))).rows()
    assert [each["object"] for each in findings] == [FLAVOR, "ResourceFlavor any"]
    assert f"is 17 {GPU} (of research), and the nodes have 16" in findings[0]["message"]


def test_demands_are_short_exactly_when_some_subset_asks_for_more_than_it_can_reach():
    random = Random(0)
    for _ in range(300):
        demands = {name: random.randrange(8) for name in "abcde"}
        supplies = {
            frozenset(random.sample("abcde", random.randint(1, 3))): random.randrange(12)
            for _ in range(5)
        }

        def excess(names, demands=demands, supplies=supplies):
            reached = sum(amount for users, amount in supplies.items() if users & set(names))
            return sum(demands[name] for name in names) - reached

        worst = max(excess(names) for size in range(6) for names in combinations("abcde", size))
        excesses = [excess(group) for group in unmet_groups(demands, supplies)]
        assert sum(excesses) == worst
        assert all(each > 0 for each in excesses)


def test_the_hubs_quota_is_held_against_its_members_and_a_members_against_its_own():
    queues = [flavor("a100"), research(8)]
    assert faults([*MEMBERS, *queues]) == []
    summaries = [each for each in MEMBERS if each["kind"] == "Cluster"]
    assert faults([*summaries, flavor("a100"), research(9)]) == [("quota-beyond-hardware", FLAVOR)]
    found = faults([*MEMBERS, *inside("east", *queues)])
    assert found == [("quota-beyond-hardware", "ResourceFlavor east:a100")]


def test_a_rule_is_silenced_for_one_object():
    held = [research(4, stopPolicy="Hold"), other(stopPolicy="Hold")]
    fleet, left = edited(sound(), *held), [("queue-inactive", "ClusterQueue other")]
    assert faults(fleet, ignore="queue-inactive=clusterqueue/research") == left
    assert faults(fleet, ignore=["queue-inactive"]) == []
    held[0]["metadata"]["annotations"] = {
        "apportion.dev/audit-ignore": "queue-unused, queue-inactive"
    }
    assert faults(fleet) == left
    assert apportion.audit(fleet).to_dict()["silenced"] == 1
    with pytest.raises(apportion.InputError, match="did you mean queue-inactive"):
        faults(fleet, ignore="queue-inactve")


def test_the_order_of_the_input_does_not_matter():
    fleet = edited(sound(), *(each for changes, *_ in FAULTS.values() for each in changes))
    assert apportion.audit(fleet).to_dict() == apportion.audit(fleet[::-1]).to_dict()


def test_the_manual_lists_every_rule():
    manual = (ROOT / "docs/review.md").read_text()
    assert [rule for rule in RULES if f"`{rule}`" not in manual] == []
