import random

import pytest

import apportion
from apportion._model.errors import InputError
from apportion._model.nodes import Node
from apportion._model.work import Work
from tests.builders import KUEUE, cluster, flavor, inside, job, manifest, node, policy, queue, time
from tests.manifests.fleets import edited, read, running_deployment, values, warnings, work_of


def generated(gpus):
    return edited(job("", gpus), "metadata", {"generateName": "run-"})


def test_generated_names_are_numbered_by_content_and_avoid_given_names():
    jobs = [generated(2), generated(1), generated(1), job("run-2", 7)]
    for order in (jobs, jobs[::-1]):
        found = {w.key: sum(w.pod_sets[0].charge.values()) for w in values(read(*order), Work)}
        assert found == {f"default/job/run-{n}": g for n, g in ((1, 1), (2, 7), (3, 1), (4, 2))}


def test_an_object_given_twice_is_read_once_if_equal():
    spelt_out = edited(job("a"), "metadata.namespace", "default")
    assert work_of(job("a"), spelt_out).key == "default/job/a"


def test_two_different_objects_of_one_name_are_refused_with_both_places(tmp_path):
    for name, cpu in (("a.yaml", 1), ("b.yaml", 2)):
        body = f"apiVersion: v1\nkind: Node\nmetadata: {{name: n1}}\nstatus: {{x: {cpu}}}\n"
        (tmp_path / name).write_text("# a comment\n" * cpu + body)
    with pytest.raises(InputError, match=r"b\.yaml:3: Node n1: given twice.*a\.yaml:2"):
        apportion.plan(tmp_path)


def test_names_repeat_across_member_clusters():
    fleet = read(*inside("east", node("n", 1)), *inside("west", node("n", 2)))
    assert [(e.cluster, e.value.name) for e in fleet.events] == [("east", "n"), ("west", "n")]


def test_unrelated_documents_are_counted_by_kind():
    other_cluster = {"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster"}
    fleet = read(other_cluster, {"replicas": 3}, manifest("v1", "Service", "web"), node("n"))
    assert fleet.skipped == {"(no kind)": 1, "Cluster": 1, "Service": 1}
    assert len(values(fleet, Node)) == 1
    assert not fleet.warnings


@pytest.mark.parametrize(
    ("obj", "words"),
    [
        (manifest(KUEUE, "ClusterQueu", "q"), "kind: skipped; did you mean ClusterQueue"),
        (manifest("v1", "Deployment", "d"), "apiVersion: skipped; did you mean Deployment of apps"),
    ],
)
def test_a_kind_that_is_nearly_right_is_warned_about(obj, words):
    assert words in warnings(obj)[0]


def test_the_order_of_the_input_changes_no_event():
    objects = [
        *(flavor(), *queue("q", 4), policy(), *cluster("east", node("e0"), node("e1"))),
        *(job(name, queue="q") for name in "abc"),
        *inside("east", *running_deployment("web", "e0", "e1")),
    ]
    expected = read(*objects).events
    for seed in range(5):
        random.Random(seed).shuffle(objects)
        assert read(*objects).events == expected


def test_work_that_was_never_applied_is_newer_than_all_that_was():
    fleet = read(job("old", at=50), edited(job("new"), "metadata.creationTimestamp", None))
    new, old = values(fleet, Work)
    assert old.created == fleet.latest < new.created


def test_the_latest_time_is_found_among_times_in_other_zones():
    ahead = edited(job("b"), "metadata.creationTimestamp", "2025-12-31T23:00:00-02:00")
    fleet = read(job("a", at=1800), ahead, job("c", at=60))
    assert (
        fleet.latest == work_of(edited(job("d"), "metadata.creationTimestamp", time(3600))).created
    )


def test_a_document_that_was_cut_before_its_kind_is_refused_but_a_chart_file_is_skipped():
    with pytest.raises(InputError, match="kind: missing"):
        read({"apiVersion": "batch/v1"})
    assert read({"apiVersion": "v2", "name": "chart", "version": "1"}).skipped == {"(no kind)": 1}


def test_template_braces_in_a_name_are_warned_about():
    assert "Helm template" in warnings(job("x-{{ .Release.Name }}"))[0]
