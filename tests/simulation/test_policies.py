"""A user's own node scorer and cluster ranker."""

import numpy as np
import pytest

import apportion
from tests import builders
from tests.builders import GPU, cluster, job, node

NODES = [node("a", 8), node("b", 4, labels={"zone": "x"}), node("c", 2), node("d", 8, taints=["t"])]


@pytest.mark.parametrize("strategy", ["kube-scheduler", "apportion", "auto", "best-fit"])
def test_a_scorer_chooses_among_the_nodes_that_fit_each_pod(strategy):
    seen = []

    def in_zone(pod, nodes):
        seen.append((pod.requests[GPU], nodes.names.tolist(), nodes.free(GPU).tolist()))
        assert nodes.allocatable("cpu").tolist() == [64] * len(nodes)
        return np.where(nodes.label("zone") == "x", 0.5, np.nan)

    plan = apportion.plan([*NODES, job("j", 3, pods=2)], node_scorer=in_zone, strategy=strategy)
    assert plan.to_dict()["packing"]["default/job/j"]["nodes"] == {"a": 1, "b": 1}
    assert seen[:2] == [(3, ["a", "b"], [8, 4]), (3, ["a"], [8])]


@pytest.mark.parametrize(
    ("scorer", "message"),
    [
        (
            lambda pod, nodes: nodes.free(GPU),
            "expected scores from 0 to 1, got 8 for default/job/j",
        ),
        (lambda pod, nodes: [1, 0], r"expected 3 scores for default/job/j, got the shape \(2,\)"),
        (lambda pod, nodes: None, "expected scores for default/job/j, got None"),
        (lambda pod, nodes: pod.requests["x"], r"KeyError at .*test_policies.py:\d+, for default"),
        ("nowhere:score", "ModuleNotFoundError, on loading nowhere:score"),
        ("math:pi", "expected a function"),
        ("score", "expected MODULE:FUNCTION"),
    ],
)
def test_a_faulty_scorer_is_explained(scorer, message):
    with pytest.raises(apportion.InputError, match=f"--node-scorer: {message}"):
        apportion.plan([*NODES, job("j")], node_scorer=scorer)


AGGREGATED = {"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Aggregated"}


@pytest.mark.parametrize(
    "spread", [[], [{"spreadByField": "cluster", "minGroups": 1, "maxGroups": 1}]]
)
@pytest.mark.parametrize(("pods", "chosen"), [(2, "small"), (3, "large")])
def test_a_ranker_is_followed_where_the_work_fits(spread, pods, chosen):
    placement = {"replicaScheduling": AGGREGATED, "spreadConstraints": spread}
    spec = {
        "resourceSelectors": [{"apiVersion": "batch/v1", "kind": "Job"}],
        "placement": placement,
    }
    policy = builders.manifest("policy.karmada.io/v1alpha1", "PropagationPolicy", "p", spec=spec)
    fleet = [*cluster("large", node("n", 8)), *cluster("small", node("n", 2)), policy]

    def tightest(work, clusters):
        assert (work.replicas, clusters.available.tolist()) == (pods, [8, 2])
        return 1 / clusters.available

    plan = apportion.plan([*fleet, job("j", pods=pods)], cluster_ranker=tightest).to_dict()
    assert plan["bindings"]["default/job/j"]["clusters"] == {chosen: pods}
