from itertools import permutations

import pytest

from tests.manifests.karmada.reading import parsed, policies
from tests.place.manifests import AGGREGATED, deployment, manifest, policy

WEB = deployment(labels={"app": "web", "tier": "front"}, uid="u-1")
BY_NAME = {"name": "web"}
BY_LABEL = {"labelSelector": {"matchLabels": {"app": "web", "tier": "front"}}}
CLAIM = {
    "propagationpolicy.karmada.io/namespace": "lab",
    "propagationpolicy.karmada.io/name": "old",
}


def winner(job, *raws):
    (name,) = {
        found and found.id[1]
        for order in permutations(raws)
        for found in [policies(*order).policy_for(parsed(job))]
    }
    return name


def test_a_name_beats_a_label_which_beats_a_kind():
    kind, label = policy(name="a"), policy(name="b", select=BY_LABEL)
    assert winner(WEB, kind, label) == "b"
    assert winner(WEB, kind, label, policy(name="c", select=BY_NAME)) == "c"


def test_explicit_priority_comes_first_and_the_policys_name_last():
    assert winner(WEB, policy(name="a", select=BY_NAME), policy(name="b", priority=1)) == "b"
    assert winner(WEB, policy(name="a"), policy(name="b")) == "a"


def test_a_namespaced_policy_beats_any_cluster_wide_one():
    wide = policy(name="a", namespace="", priority=9, select=BY_NAME)
    assert winner(WEB, wide) == "a"
    assert winner(WEB, wide, policy(name="b", priority=-1)) == "b"


def test_a_name_makes_the_label_selector_irrelevant():
    other = {"labelSelector": {"matchLabels": {"app": "db"}}}
    assert winner(WEB, policy(select=BY_NAME | other)) == "all"


def test_label_expressions_select():
    exists = {"matchExpressions": [{"key": "tier", "operator": "Exists"}]}
    assert winner(WEB, policy(select={"labelSelector": exists})) == "all"
    assert winner(deployment(), policy(select={"labelSelector": exists})) is None


@pytest.mark.parametrize(
    "other",
    [
        policy(namespace="shop"),
        policy(namespace="shop", select={"namespace": "lab"}),
        policy(namespace="", select={"namespace": "shop"}),
        policy(select={"apiVersion": "apps/v1beta2"}),
        policy(select={"kind": "StatefulSet"}),
        policy(select={"name": "db"}),
        policy(select={"labelSelector": {"matchLabels": {"app": "web", "tier": "back"}}}),
        policy(meta={"deletionTimestamp": "2026-01-01T00:00:00Z"}),
    ],
)
def test_a_policy_for_something_else_does_not_match(other):
    assert winner(WEB, other) is None


def test_system_namespaces_are_not_propagated():
    assert winner(deployment(namespace="kube-system"), policy(namespace="")) is None


def test_claimed_work_keeps_its_policy_while_that_matches():
    claimed, better = deployment(annotations=CLAIM), policy(name="new", priority=5)
    assert winner(claimed, policy(name="old"), better) == "old"
    assert winner(claimed, policy(name="old", select={"name": "db"}), better) == "new"


def test_only_cluster_wide_policies_reach_cluster_scoped_objects():
    kind = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    role = manifest(*kind.values(), "view")
    assert winner(role, policy(select=kind), policy(name="z", namespace="", select=kind)) == "z"


def test_the_binding_has_the_policys_placement_and_the_jobs_identity():
    made = (
        policies(policy(AGGREGATED)).named(("lab", "all")).binding_for(parsed(WEB), "key", 3, None)
    )
    assert (made.key, made.kind, made.uid, made.replicas) == ("key", "Deployment", "u-1", 3)
    assert (made.placement.division, made.skip_reason) == ("aggregated", None)
    foreign = (
        policies(policy(schedulerName="other"))
        .named(("lab", "all"))
        .binding_for(parsed(WEB), "key", 3, None)
    )
    assert foreign.skip_reason == "other-scheduler"
