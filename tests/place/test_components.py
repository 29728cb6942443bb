"""Work with several pod templates. `conformance/test_karmada.py` has Karmada's own answers."""

import pytest

import apportion
from tests.place.manifests import (
    AGGREGATED,
    ONE_CLUSTER,
    binding,
    cluster,
    manifest,
    node,
    policy,
    program,
)

GATE = "--feature-gates=MultiplePodTemplatesScheduling=true"
KIND = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"}


def member(name, cpu):
    obj = cluster(name, cpu)
    obj["status"]["resourceSummary"]["allocatable"]["memory"] = "100Gi"
    api = {"groupVersion": KIND["apiVersion"], "resources": [{"kind": KIND["kind"]}]}
    obj["status"]["apiEnablements"].append(api)
    return obj


def train(name="a", memory="1Gi"):
    """A master of 2 cores, and two workers of 3."""

    def role(replicas, cpu):
        container = {"name": "c", "resources": {"requests": {"cpu": cpu, "memory": memory}}}
        return {"replicas": replicas, "template": {"spec": {"containers": [container]}}}

    meta = {"namespace": "lab", "annotations": {"apportion.dev/run-time": "100"}}
    spec = {"pytorchReplicaSpecs": {"Master": role(1, 2), "Worker": role(2, 3)}}
    return manifest(*KIND.values(), name, meta, spec=spec)


def fleet(*others, placement=AGGREGATED | ONE_CLUSTER, flags=(GATE,)):
    members = [member("east", 7), member("west", 9)]
    return [
        *members,
        policy(placement, select=KIND),
        program("controller-manager", *flags),
        *others,
    ]


def placed(objects):
    bindings = apportion.plan(objects).to_dict()["bindings"].items()
    return {key[-1]: list(each.get("clusters", ())) or each["message"] for key, each in bindings}


def test_each_set_takes_its_room_from_the_next():
    message = "no cluster fits all of its components together; "
    assert placed(fleet(train("a"), train("b"))) == {
        "a": ["west"],
        "b": f"{message}east comes closest, but has insufficient cpu",
    }


def test_without_the_gate_its_size_is_not_checked():
    assert placed(fleet(train(), flags=())) == {"a": ["east"]}


def test_a_set_must_fit_the_nodes():
    nodes = [node("west", name, cpu) for name, cpu in (("a", 4), ("b", 4))]
    for each in nodes:
        each["status"]["allocatable"]["memory"] = "50Gi"
    facts = apportion.explain("lab/pytorchjob/a", fleet(train(), *nodes)).to_dict()["clusters"]
    assert facts["components"] == ["master", "worker"]
    assert [(c["name"], c["summary"], c["nodes"]) for c in facts["clusters"]] == [
        ("east", 0, None),
        ("west", 1, 0),
    ]
    assert "what fits on its nodes" in placed(fleet(train(), *nodes))["a"]


def test_a_decimal_request_is_named_as_the_cause():
    objects = [member("north", 99), *fleet(train(memory="1G"))[2:]]
    assert "1,000 times over" in placed(objects)["a"]


@pytest.mark.parametrize("placement", [ONE_CLUSTER, AGGREGATED])
def test_a_placement_that_checks_nothing_gets_a_warning(placement):
    (warning,) = apportion.plan(fleet(train(), placement=placement)).to_dict()["warnings"]
    assert "fit or not" in warning


def test_sets_take_turns_in_a_simulation():
    run = apportion.simulate(fleet(train("a"), train("b"))).to_dict()["runs"][0]
    assert sorted(each["ended"] for each in run["work"] if "pytorch" in each["key"]) == [100, 200]


def test_components_that_an_older_snapshot_dropped_are_undecided():
    old = binding(replicas=0, replicaRequirements=None, components=[{"redacted": True}])
    assert list(apportion.plan([cluster("east"), old]).to_dict()["undecided"]) == [
        "lab/web-deployment"
    ]
