import copy
import random

import pytest

import apportion
from apportion._files import read_documents
from apportion._model.errors import InputError
from harness.machine import shared
from tests.builders import job, node, queue, running, workload
from tests.manifests.fleets import annotated, applied, edited, plan, read, what_if, written
from tests.manifests.join.test_joining import members, settled
from tests.manifests.kueue.test_queue_objects import config_map, configuration
from tests.manifests.test_stable_status import FLEETS
from tests.manifests.whatif.test_overlays import propagated

LIMITS = "spec.template.spec.containers.0.resources.limits"
QUOTA = "spec.resourceGroups.0.flavors.0.resources.0"
ADMITTED = running("w", 1, queue="q", on="n")[0]
ODD_VALUES = [
    *(None, True, -1, 0, 2**31, 10**30, 1.5, float("inf")),
    *("", "x", "16GB", "-1", "1e999", "a/b/c", "9999-12-31T23:59:59Z"),
    *([], [None], ["x"], [{}], [[]], {}, {"x": None}, {"x": {"y": 1}}, {"name": []}),
]


def test_an_error_names_file_line_object_field_and_what_was_expected(tmp_path):
    path = tmp_path / "node.yaml"
    path.write_text("apiVersion: v1\nkind: Node\nmetadata: {name: a}\nspec:\n  taints: gpu\n")
    with pytest.raises(InputError) as raised:
        apportion.plan(path)
    assert str(raised.value) == f"{path}:5: Node a: spec.taints: expected a list, got 'gpu'"


@pytest.mark.parametrize(
    ("obj", "field", "words"),
    [
        (edited(job("j"), f"{LIMITS}.memory", "16GB"), "limits.memory", "did you mean 16G or 16Gi"),
        (edited(job("j"), f"{LIMITS}.cpu", "-1"), "limits.cpu", "zero or more"),
        (edited(job("j"), f"{LIMITS}.cpu", "1e999999999"), "limits.cpu", "out of range"),
        (edited(job("j"), "spec.parallelism", "two"), "spec.parallelism", "a whole number"),
        (edited(job("j"), "spec.template", None), "spec.template", "expected a pod template"),
        (edited(job("j"), "metadata.name", None), "metadata.name", "missing"),
        (edited(job("j"), "apiVersion", None), "apiVersion", "missing"),
        (edited(job("j"), "kind", None), "kind", "missing"),
        (edited(job("j"), "metadata.creationTimestamp", "noon"), "Timestamp", "expected a time"),
        (edited(job("j"), "metadata.labels.n", 1), "labels.n", "put it in quotes"),
        (annotated(job("j"), strategy="best_fit"), "strategy", "did you mean best-fit"),
        (annotated(job("j"), limit="-2"), "limit", "a whole number"),
        (annotated(node("n"), cores="0-999999999"), "cores", "at most 8,192 cores"),
        (
            edited(job("j"), "spec.template.metadata.annotations.gpu-fraction", "1.5"),
            "gpu-fraction",
            "from 0 to 1",
        ),
        (edited(queue("q", 1)[0], f"{QUOTA}.nominalQuota", -1), "nominalQuota", "zero or more"),
        (queue("q", 1, queueingStrategy="FIFO")[0], "queueingStrategy", "one of BestEffortFIFO"),
        (edited(workload("w", queue="q"), "spec.podSets.0.minCount", 2), "minCount", "no more"),
        (edited(ADMITTED, "status.admission.podSetAssignments.0.name", "x"), "name", "main"),
        (config_map(configuration(resources=[])), "config.yaml", "resources: expected a mapping"),
    ],
)
def test_a_bad_field_is_refused_in_the_users_words(obj, field, words):
    with pytest.raises(InputError) as raised:
        read(obj)
    assert raised.value.field.endswith(field)
    assert words in raised.value.problem


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutated(objects, rng):
    """A copy with one or two values replaced, by odd ones or by others of the same input."""
    objects = copy.deepcopy(objects)
    for _ in range(rng.choice([1, 1, 2])):
        spots = list(places(rng.choice(objects)))
        (parent, key), (other, other_key) = rng.choice(spots), rng.choice(spots)
        value = rng.choice(ODD_VALUES) if rng.random() < 0.8 else other[other_key]
        parent[key] = copy.deepcopy(value)
    return objects


def survives(objects, rng):
    """Whether the objects were planned. Anything but an InputError fails the test."""
    changed = mutated(objects, rng)
    try:
        written(*changed)
        if rng.random() < 0.3:
            what_if(*rng.sample([objects, changed], 2))
    except InputError:
        return False
    return True


def seeds():
    fleets = [*FLEETS.values(), settled(), propagated(), [*members(), job("a", queue="q")]]
    return [*fleets, *(applied(fleet, written(*fleet)) for fleet in fleets)]


def test_mutated_fleets_give_a_plan_or_an_input_error():
    rng = random.Random(1)
    outcomes = {survives(fleet, rng) for fleet in seeds() for _ in range(15)}
    assert outcomes == {True, False}


def samples():
    folders = [shared(f"data/manifests/{name}") for name in ("kueue", "karmada")]
    return sorted(path for folder in folders for path in folder.rglob("*.yaml"))


def test_each_upstream_sample_is_planned_alone_and_survives_mutation():
    rng = random.Random(2)
    assert len(samples()) == 88
    for path in samples():
        objects = [document.value for document in read_documents(path)]
        assert plan(*objects)["version"] == 1
        for _ in range(5):
            survives(objects, rng)


def test_kueues_first_example_admits_its_job():
    folder = shared("data/manifests/kueue")
    paths = [folder / "admin/single-clusterqueue-setup.yaml", folder / "jobs/sample-job.yaml"]
    assert [each["state"] for each in plan(*paths)["workloads"].values()] == ["admitted"]
