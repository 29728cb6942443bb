"""Which work is undecided."""

from functools import cache

import pytest

import apportion
from apportion._files import read_documents
from harness.machine import ROOT, shared
from tests.builders import (
    BY_ROOM,
    GPU,
    KUEUE,
    cluster,
    deployment,
    flavor,
    job,
    manifest,
    node,
    owned_by,
    pod,
    policy,
    priority_class,
    queue,
    running,
    workload,
)
from tests.manifests.fleets import edited, plan, what_if

BY_USAGE = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}
CLAIMS = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one"}]}
EVICTS = {"withinClusterQueue": "LowerPriority"}


def undecided(*objects, **options):
    """The last word of each key."""
    return [key.rpartition("/")[2] for key in plan(*objects, **options)["undecided"]]


def annotated(obj, **annotations):
    return edited(obj, "metadata.annotations", annotations)


def newer(obj):
    return annotated(obj, **{"kueue.x-k8s.io/curfew": "22:00"})


def configuration(**fields):
    return {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration", **fields}


def test_a_queues_unknown_field_reaches_its_open_work_and_no_other():
    queues = [flavor(), *queue("q", 4, curfew="22:00"), *queue("r", 4)]
    work = [*running("z", 1, queue="q", on="n"), job("a", queue="q"), job("c", queue="r")]
    ((key, entry),) = plan(*queues, *work)["undecided"].items()
    assert (key, entry["reason"]) == ("default/job/a", "not-modelled")
    assert "ClusterQueue q: spec.curfew" in entry["message"]


def test_a_lenders_unknown_field_reaches_the_work_that_borrows():
    lender = queue("q", 4, cohortName="c", curfew="22:00")
    fleet = [flavor(), *lender, *queue("r", 2, cohortName="c"), *queue("s", 2, cohortName="c")]
    assert undecided(*fleet, job("borrows", 3, queue="r"), job("own", 2, queue="s")) == ["borrows"]


@pytest.mark.parametrize(
    ("obj", "meant"),
    [
        (queue("q", 4, queuingStrategy="StrictFIFO")[0], "queueingStrategy"),
        (job("b", queue="q", nodeSelecter={"disk": "ssd"}), "nodeSelector"),
        (annotated(job("b"), **{"kueue.x-k8s.io/job-min-paralelism": "1"}), "job-min-parallelism"),
        (
            edited(job("b"), "metadata.labels", {"kueue.k8s.io/queue-name": "q"}),
            "x-k8s.io/queue-name",
        ),
        (annotated(job("b"), **{"kueue.x-k8s.io/queue-name": "q"}), "belongs in labels"),
        (
            edited(job("b", queue="q"), "metadata.labels", {"kueue.x-k8s.io/queuename": "q"}),
            "-name?",
        ),
        (configuration(featureGates={"PartialAdmision": False}), "PartialAdmission"),
    ],
)
def test_a_slip_has_no_effect_and_gets_the_right_spelling(obj, meant):
    queues = queue("q", 4)[obj["kind"] == "ClusterQueue" :]
    document = plan(flavor(), *queues, node("n"), job("a", queue="q"), obj)
    assert any(meant in each for each in document["warnings"])
    assert not document["undecided"]


def test_a_later_flavor_does_not_reach_work_that_fits_an_earlier_one():
    fleet = [flavor(), flavor("spot", curfew="22:00"), *queue("q", {"plain": 2, "spot": 2})]
    assert undecided(*fleet, job("a", 2, queue="q"), job("b", 2, queue="q", at=1)) == ["b"]


def test_an_order_matters_only_where_quota_is_short():
    fleet = [flavor(), *queue("q", 4, **BY_USAGE), job("a", 2, queue="q"), job("b", 2, queue="q")]
    assert undecided(*fleet) == []
    assert undecided(*fleet, job("c", queue="q")) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("fields", "reached"),
    [
        ({"featureGates": {"PartialAdmission": True, "LocalQueueMetrics": False}}, []),
        ({"featureGates": {"PartialAdmission": False}}, ["a", "b"]),
        ({"featureGates": {"TASBalancedPlacement": True}}, []),
        ({"featureGates": {"SomethingNewer": True}}, ["a", "b"]),
        ({"resources": {"quotaCheckStrategy": "IgnoreUndeclared"}}, []),
        ({"waitForPodsReady": {"blockAdmission": True}}, []),
    ],
)
def test_a_setting_of_kueue_reaches_only_the_work_that_it_bears_on(fields, reached):
    uncovered = edited(job("b", queue="q"), "spec.template.spec.overhead", {"cpu": 1})
    fleet = [flavor(), *queue("q", 4), job("a", queue="q"), uncovered]
    assert undecided(*fleet, configuration(**fields)) == reached


def test_blocked_admission_matters_once_admitted_pods_lack_nodes():
    fleet = [flavor(), *queue("q", 9), node("n"), job("a", 5, queue="q"), job("b", queue="q", at=1)]
    assert "b" in undecided(*fleet, configuration(waitForPodsReady={"blockAdmission": True}))


def test_an_unknown_reason_to_wait_may_be_a_hold():
    held = {"type": "QuotaReserved", "status": "False", "reason": "OutsideWindow"}
    waiting = workload("w", queue="q") | {"status": {"conditions": [held]}}
    assert undecided(flavor(), *queue("q", 4), waiting) == ["w"]


def test_a_stage_without_objects_leaves_nothing_undecided():
    assert undecided(job("a", **CLAIMS), newer(job("b", queue=None))) == []
    assert undecided(job("a", **CLAIMS), newer(job("b", queue=None)), node("n")) == ["a"]


def test_a_field_is_warned_of_once():
    (warning,) = plan(node("n"), job("a", **CLAIMS))["warnings"]
    assert "resourceClaims" in warning


def test_no_row_says_that_undecided_work_is_admitted():
    fleet = [flavor(), *queue("q", 4, curfew="22:00"), deployment("web", 2, queue="q")]
    assert {row["state"] for row in apportion.plan(fleet).rows()} == {"undecided"}


class TestQuota:
    def test_work_that_fits_either_way_is_decided(self):
        work = [newer(job("u", 2, queue="q")), job("a", 2, queue="q", at=1)]
        assert undecided(flavor(), *queue("q", 4), *work) == ["u"]

    def test_work_that_waits_for_its_quota_is_not(self):
        work = [newer(job("u", 3, queue="q")), job("a", 2, queue="q", at=1)]
        entries = plan(flavor(), *queue("q", 4), *work, job("huge", 5, queue="q"))["undecided"]
        assert list(entries) == ["default/job/a", "default/job/u"]
        assert entries["default/job/a"]["competesWith"] == "default/job/u"

    def test_work_that_would_wait_even_without_it_is_decided(self):
        work = [*running("z", 2, queue="q", on="n"), newer(job("u", 1, queue="q"))]
        assert undecided(flavor(), *queue("q", 4), *work, job("a", 3, queue="q", at=1)) == ["u"]

    def test_only_later_work_could_lose_its_quota_to_it(self):
        work = [
            job("first", 1, queue="q"),
            newer(job("u", 4, queue="q", at=1)),
            job("last", queue="q", at=2),
        ]
        assert undecided(flavor(), *queue("q", 4), *work) == ["last", "u"]

    def test_it_competes_through_a_cohort_and_no_further(self):
        queues = [*queue("q", 2, cohortName="c"), *queue("r", 2, cohortName="c"), *queue("s", 1)]
        work = [newer(job("u", 2, queue="q")), job("a", 3, queue="r", at=1), job("b", 1, queue="s")]
        assert undecided(flavor(), *queues, *work, job("c", 1, queue="s", at=1)) == ["a", "u"]

    def test_all_behind_it_in_a_strict_queue_is_undecided(self):
        work = [newer(job("u", queue="q")), job("a", queue="q", at=1)]
        assert undecided(flavor(), *queue("q", 9, queueingStrategy="StrictFIFO"), *work) == [
            "a",
            "u",
        ]

    def test_so_are_its_victims_but_not_work_that_it_cannot_preempt(self):
        fleet = [flavor(), *queue("q", 4, preemption=EVICTS), priority_class(5)]
        fleet += [
            *running("low", 2, queue="q", on="n"),
            *running("high", 2, queue="q", on="n", priority=9),
        ]
        assert undecided(*fleet, newer(job("u", 2, queue="q", priority=5))) == ["u", "low"]
        assert undecided(*fleet, newer(job("u", 3, queue="q", priority=5))) == ["u", "low"]

    def test_isolated_work_competes_with_none(self):
        work = [newer(job("u", 3, queue="q")), job("a", 2, queue="q", at=1)]
        assert undecided(flavor(), *queue("q", 4), *work, isolated=True) == ["u"]


class TestNodes:
    def test_work_that_fits_beside_it_is_decided(self):
        assert undecided(node("n"), job("u", 2, **CLAIMS), job("a", 2, at=1)) == ["u"]

    def test_work_that_lacks_its_node_is_not(self):
        work = [job("u", 3, **CLAIMS), job("a", 2, at=1), job("huge", 5, at=1)]
        assert undecided(node("n"), *work) == ["a", "u"]

    def test_work_for_other_nodes_is_decided(self):
        nodes = [node("n", labels={"pool": "x"}), node("m", 1, labels={"pool": "y"})]
        others = [job(name, at=1, nodeSelector={"pool": "y"}) for name in "ab"]
        assert undecided(*nodes, job("u", 3, **CLAIMS), *others) == ["u"]

    def test_work_that_waits_for_quota_may_yet_take_a_node(self):
        fleet = [flavor(), *queue("q", 1), newer(job("u", 3, queue="q")), job("a", 2)]
        assert undecided(*fleet, node("n", 4)) == ["a", "u"]
        assert undecided(*fleet, node("n", 8)) == ["u"]


def test_work_competes_for_the_room_of_member_clusters():
    first = annotated(deployment("u", 3), **{"scheduling.karmada.io/curfew": "22:00"})
    fleet = [cluster("ash", node("n"))[0], policy(BY_ROOM), first]
    assert undecided(*fleet, deployment("v", 1)) == ["u"]
    assert undecided(*fleet, deployment("v", 2)) == ["u", "v"]


def test_a_policy_that_may_preempt_reaches_only_work_that_another_has():
    taker = edited(edited(policy(), "spec.preemption", "Always"), "spec.priority", 9)
    holder = edited(policy(), "metadata.name", "old")
    held = annotated(deployment("held", 1), **{"clusterpropagationpolicy.karmada.io/name": "old"})
    assert undecided(*cluster("ash", node("n")), taker, holder, held, deployment("free", 1)) == [
        "held"
    ]


class TestPartialDumps:
    def queue_with_status(self, quota, **status):
        cluster_queue, local_queue = queue("q", quota)
        held = [{"name": "plain", "resources": [{"name": GPU, "total": "4"}]}]
        status = {"reservingWorkloads": 1, "flavorsReservation": held, **status}
        return [flavor(), cluster_queue | {"status": status}, local_queue]

    def test_workloads_that_a_queue_counts_are_missed(self):
        (entry,) = plan(*self.queue_with_status(5), job("a", 2, queue="q"))["undecided"].values()
        assert entry["reason"] == "not-dumped"
        assert entry["commands"] == ["kubectl get workloads.kueue.x-k8s.io -A -o yaml"]

    def test_work_that_fits_beside_them_is_decided(self):
        assert undecided(*self.queue_with_status(6), job("a", 2, queue="q")) == []
        assert undecided(*self.queue_with_status(6), job("a", 2, queue="q"), isolated=True) == []
        assert undecided(*self.queue_with_status(5), job("a", 2, queue="q"), isolated=True) == ["a"]

    def test_none_is_missed_once_it_is_there_or_a_what_if_has_removed_it(self):
        fleet = [
            *self.queue_with_status(5),
            *running("z", 4, queue="q", on="m"),
            node("m"),
            node("n"),
        ]
        assert undecided(*fleet, job("a", queue="q")) == []
        assert not what_if([*fleet, job("a", 2, queue="q")], without=["node/m"])["undecided"]

    @pytest.mark.parametrize(
        ("kind", "listed"),
        [
            ("ResourceFlavor", "resourceflavors"),
            ("ClusterQueue", "clusterqueues"),
            ("LocalQueue", "localqueues -A"),
        ],
    )
    def test_a_kind_that_is_absent_may_not_have_been_dumped(self, kind, listed):
        fleet = [each for each in (flavor(), *queue("q", 4)) if each["kind"] != kind]
        (entry,) = plan(*fleet, job("a", queue="q"))["undecided"].values()
        assert entry["commands"] == [f"kubectl get {listed} -o yaml"]
        others = [each for each in (flavor("other"), *queue("other", 4)) if each["kind"] == kind]
        assert undecided(*fleet, *others, job("a", queue="q")) == []

    def test_a_namespaces_labels_are_unknown_without_namespaces(self):
        fleet = [flavor(), *queue("q", 4, namespaceSelector={"matchLabels": {"team": "a"}})]
        assert undecided(*fleet, job("a", queue="q")) == ["a"]
        assert undecided(*fleet, job("a", queue="q"), manifest("v1", "Namespace", "default")) == []

    def test_where_a_new_volume_can_be_is_unknown_without_storage_classes(self):
        claim = manifest("v1", "PersistentVolumeClaim", "data", spec={})
        mounts = job("a", volumes=[{"persistentVolumeClaim": {"claimName": "data"}}])
        assert undecided(node("n"), claim, mounts) == ["a"]

    def test_a_live_nodes_room_is_unknown_without_pods(self):
        live = edited(node("n"), "status.nodeInfo", {"kubeletVersion": "v1.34.1"})
        assert undecided(live, job("a")) == ["a"]
        assert undecided(live, job("a"), pod("agent", "n", 0)) == []

    def test_an_unschedulable_pod_is_not_said_to_run_without_nodes(self):
        owner, said = (
            job("a"),
            {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"},
        )
        stuck = pod("a-0", "", ownerReferences=owned_by(owner)) | {"status": {"conditions": [said]}}
        assert undecided(owner, stuck) == ["a"]
        assert undecided(owner, stuck, node("n", 0)) == []

    def test_a_propagated_object_needs_its_binding(self):
        claimed = annotated(
            deployment("web", 2), **{"clusterpropagationpolicy.karmada.io/name": "all"}
        )
        fleet = [cluster("ash", node("n"))[0], policy(BY_ROOM)]
        assert undecided(*fleet, claimed | {"status": {"readyReplicas": 2}}) == ["web"]
        assert undecided(*fleet, claimed) == []

    @pytest.mark.parametrize(("record", "reached"), [("listed", []), ("forbidden", ["a"])])
    def test_a_snapshot_says_whether_a_kind_is_empty(self, record, reached):
        asked = [{"apiVersion": KUEUE, "kind": "LocalQueue", "namespaces": ["*"]}]
        items = [flavor(), queue("q", 4)[0], job("a", queue="q")]
        assert undecided({"kind": "List", "snapshot": {record: asked}, "items": items}) == reached


@cache
def upstream(path):
    values = (each.value for each in read_documents(shared("data/manifests") / path))
    return [each for each in values if "metadata" in each]


# Each of these uses something that docs/differences.md lists as not modelled.
NOT_MODELLED = (
    *("dra/", "multikueue/", "sliced", "combined", "autoscaling-sample", "scalable"),
    *("leaderworkerset-tas", "sparkapplication", "pod-based-workloads/"),
)


def test_upstreams_examples_of_what_is_modelled_leave_nothing_undecided():
    root, decided = shared("data/manifests"), 0
    setups = {
        "tas": "kueue/tas/sample-queues.yaml",
        "getting-started": "kueue/getting-started/quick-start-setup.yaml",
    }
    zone = {"cloud.provider.com/node-group": "tas-group", "cloud.provider.com/topology-block": "b"}
    nodes = [node("n", cpu=999, labels=zone | {"cloud.provider.com/topology-rack": "r"})]
    for path in sorted((root / "kueue").rglob("*.yaml")):
        name = path.relative_to(root).as_posix()
        own = upstream(name)
        if any(each in name for each in NOT_MODELLED):
            continue
        setup = setups["tas"] if "tas" in name else setups.get(path.parent.name)
        setup = upstream(setup or "kueue/admin/single-clusterqueue-setup.yaml")
        given = {(each["kind"], each["metadata"].get("name")) for each in own}
        rest = [each for each in setup if (each["kind"], each["metadata"]["name"]) not in given]
        document = plan(*own, *rest, *nodes)
        assert not document["undecided"], name
        assert not [each for each in document["warnings"] if "unknown" in each], name
        decided += bool(document["workloads"])
    assert decided > 25


def test_karmadas_examples_and_our_own_leave_nothing_undecided():
    members = [each for name in ("member1", "member2") for each in cluster(name, node("n"))]
    for folder in "karmada/nginx", "karmada/guestbook":
        document = plan(*upstream(folder), *members)
        assert document["bindings"]
        assert not document["undecided"], folder
    assert not apportion.plan(ROOT / "examples/fleet").to_dict()["undecided"]
