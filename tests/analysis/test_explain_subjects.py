"""`explain` of a Pod, a queue, a node, and a job that is yet to be submitted."""

import json

import pytest

import apportion
from tests import builders as b
from tests.builders import GPU, flavor, job, node, queue, running, workload


def fleet():
    work = *running("old", 3, queue="q", on="n"), workload("next", 2, queue="q", at=5)
    return [flavor(), *queue("q", 4), node("n"), *work, job("wide", 2)]


def explain(key, objects, **options):
    return apportion.explain(key, objects, **options).to_dict()


@pytest.mark.parametrize("name", ["old-0", "pod/old-0", "default/old-0", "default/pod/old-0"])
def test_a_pod_stands_for_its_work(name):
    found = explain(name, fleet())
    assert found["key"] == "default/old"
    assert found["answer"].startswith("Pod default/pod/old-0 is on node n")


def test_a_pending_pod_stands_for_its_job():
    owner = job("train", 8)
    pod = b.pod("train-x", None, 8, ownerReferences=b.owned_by(owner)) | {"status": {}}
    found = explain("train-x", [node("n"), owner, pod])
    assert (found["key"], found["waitsAt"]) == ("default/job/train", "pack")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("q", "ClusterQueue"),
        ("cq/q", "ClusterQueue"),
        ("default/q", "LocalQueue"),
        ("localqueue/q", "LocalQueue"),
    ],
)
def test_a_queue_lists_who_has_its_quota_and_who_waits(name, kind):
    found = explain(name, fleet())
    assert (found["kind"], found["state"]) == (kind, "waits")
    assert [each["key"] for each in found["holders"]] == ["default/old"]
    assert [each["key"] for each in found["waiting"]] == ["default/next"]
    assert found["quota"] == [{"flavor": "plain", "resource": GPU, "quota": "4", "reserved": "3"}]
    assert "default/next" in found["answer"]


@pytest.mark.parametrize("name", ["clusterqueue/q", "localqueue/q"])
def test_an_inactive_queue_says_why(name):
    found = explain(name, [flavor("other"), *queue("q", 4)])
    assert found["state"] == "inactive"
    assert "plain" in found["answer"]


def test_a_node_lists_what_is_on_it_and_what_it_cannot_take():
    found = explain("node/n", fleet())
    assert (found["state"], [each["work"] for each in found["holders"]]) == (
        "usable",
        ["default/old"],
    )
    assert found["waiting"] == [
        {"work": "default/job/wide", "message": f"a pod needs 2 {GPU}, with 1 free"}
    ]


@pytest.mark.parametrize(
    ("key", "options", "words"),
    [
        ("node/m", {}, "no node named 'm'"),
        ("next", {"now": "soon"}, "a time such as"),
        (None, {}, "adds none"),
        ("next", {"without": "job/olt"}, "no job/olt"),
    ],
)
def test_what_cannot_be_meant_is_refused(key, options, words):
    with pytest.raises(apportion.InputError, match=words):
        explain(key, fleet(), **options)


@pytest.mark.parametrize("name", ["job/old", "workload/old", "default/old"])
def test_work_can_be_taken_away_with_its_quota_and_its_pods(name):
    assert explain("next", fleet(), without=name)["state"] == "runs"
    assert "default/old" not in apportion.plan(fleet(), without=name).to_dict()["workloads"]


def test_a_job_that_is_added_is_told_whether_it_would_start():
    small, large = (explain(None, fleet(), with_=job("new", n, queue="q", at=9)) for n in (1, 2))
    assert small["answer"].startswith("If submitted now, default/job/new would start")
    assert large["answer"].startswith("If submitted now, default/job/new would wait for quota")


def placed():
    """A Deployment that fills east, whose summary shows that, beside a larger and empty west."""
    objects = [*b.cluster("east", node("n", 2)), b.policy(), b.deployment("web", 2)]
    objects[0]["status"]["resourceSummary"]["allocated"] = {GPU: 2, "pods": 2}
    resource = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "namespace": "default",
        "name": "web",
    }
    spec = {
        "resource": resource,
        "replicas": 2,
        "replicaRequirements": {"resourceRequest": {GPU: 1}},
        "clusters": [{"name": "east", "replicas": 2}],
        "placement": b.ONE_CLUSTER,
    }
    applied = {"annotations": {"policy.karmada.io/applied-placement": json.dumps(b.ONE_CLUSTER)}}
    api = "work.karmada.io/v1alpha2"
    return [
        *objects,
        b.manifest(api, "ResourceBinding", "web-deployment", metadata=applied, spec=spec),
    ]


def afresh(objects):
    clusters = explain("web", objects)["afresh"]["clusters"]["clusters"]
    return {each["name"]: each["replicas"] for each in clusters if each["replicas"]}


def test_placed_work_is_told_where_it_would_land_afresh_with_its_own_room_given_back():
    assert afresh(placed()) == {"east": 2}
    grown = [*placed(), *b.cluster("west", node("n", 8))]
    assert (explain("web", grown)["binding"]["clusters"], afresh(grown)) == (
        {"east": 2},
        {"west": 2},
    )


def test_taking_placed_work_away_frees_its_clusters_summary():
    objects = [*placed(), job("it", 2)]
    assert explain("it", objects, plans=0)["waitsAt"] == "place"
    assert explain("it", objects, without="deployment/web")["state"] == "runs"


@pytest.mark.parametrize("key", ["next", "wide", "old", "q", "n"])
def test_rows_are_flat_and_alike(key):
    found = apportion.explain(key, fleet())
    first, *rest = rows = found.rows()
    assert (first["section"], first["message"]) == ("answer", found.answer)
    assert rest
    assert all(row.keys() == first.keys() for row in rows)
    assert not any(isinstance(value, dict | list) for row in rows for value in row.values())
