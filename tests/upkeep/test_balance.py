"""Evening out the member clusters."""

import json
import subprocess

import pytest

import apportion
from harness.machine import program
from tests import builders as b

GPU = "nvidia.com/gpu"


def divided(**weights):
    rules = [{"targetCluster": {"clusterNames": [n]}, "weight": w} for n, w in weights.items()]
    scheduling = {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted"}
    return {"replicaScheduling": scheduling | {"weightPreference": {"staticWeightList": rules}}}


def members(**gpus):
    return [obj for name, count in gpus.items() for obj in b.cluster(name, b.node("n", count))]


def own_policy(name, placement):
    selector = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
    spec = {"resourceSelectors": [selector], "placement": placement}
    return b.manifest("policy.karmada.io/v1alpha1", "PropagationPolicy", name, spec=spec)


def balance(*objects, **options):
    return apportion.defrag(objects, balance=True, **options).to_dict()


def shares(document):
    return {name: use["after"] for name, use in document["members"].items()}


def test_the_fewest_replicas_move_and_the_new_policy_has_that_effect():
    objects = [*members(east=16, west=16), b.policy(divided(east=1))]
    objects += [b.deployment("small", 8), b.deployment("large", 2, 4)]
    document = balance(*objects)
    assert [(m["work"], m["from"], m["to"]) for m in document["moves"]] == [
        ("default/deployment/large", "east", "west")
    ] * 2
    assert (document["met"], document["bound"], shares(document)) == (
        True,
        2,
        {"east": 0.5, "west": 0.5},
    )
    bindings = apportion.plan(objects, with_=document["policies"]).to_dict()["bindings"]
    assert bindings["default/deployment/large"]["clusters"] == {"west": 2}
    assert bindings["default/deployment/small"]["clusters"] == {"east": 8}


def test_members_are_compared_by_their_share_and_moves_can_be_limited():
    objects = [
        *members(east=8, west=24),
        b.deployment("web", 8),
        own_policy("web", divided(east=1)),
    ]
    document = balance(*objects)
    assert (len(document["moves"]), shares(document)) == (6, {"east": 0.25, "west": 0.25})
    assert document["steps"][1].startswith("kubectl patch propagationpolicy/web -n default")
    limited = balance(*objects, max_moves=2)
    assert (len(limited["moves"]), limited["met"]) == (2, False)
    assert balance(*objects, within=80)["moves"] == []


def test_jobs_and_work_that_its_placement_pins_stay():
    pinned = divided(east=1) | {"clusterAffinity": {"clusterNames": ["east"]}}
    objects = [*members(east=8, west=8), b.policy(divided(east=1)), b.job("train", pods=4)]
    document = balance(*objects, b.deployment("web", 4), own_policy("web", pinned))
    assert (document["met"], document["moves"]) == (False, [])
    assert [each["object"] for each in document["obstacles"]] == [
        "default/deployment/web",
        "default/job/train",
    ]


def test_a_replica_goes_only_where_a_node_fits_it():
    small = b.cluster("west", *(b.node(f"n{n}", 2) for n in range(4)))
    objects = [
        *members(east=8, north=8),
        *small,
        b.policy(divided(east=1)),
        b.deployment("web", 2, 4),
    ]
    assert [move["to"] for move in balance(*objects)["moves"]] == ["north"]


@pytest.mark.server
def test_kubectl_makes_the_copy_of_a_shared_policy():
    shared = b.policy(divided(east=1))
    document = balance(*members(east=8, west=8), shared, b.deployment("web", 4))
    # The cluster's own has fields that a snapshot leaves out.
    shared["spec"]["propagateDeps"] = True
    shared["metadata"] |= {"uid": "1", "labels": {"a": "b"}}
    command = document["steps"][1].split(" | ")[1].replace("kubectl", str(program("kubectl")), 1)
    done = subprocess.run(
        command, shell=True, input=json.dumps(shared).encode(), capture_output=True
    )
    (expected,) = document["policies"]
    expected["spec"]["propagateDeps"] = True
    assert json.loads(done.stdout) == expected
