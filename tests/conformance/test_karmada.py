"""Failover, components and federated quotas, against answers recorded from Karmada f8fdd02d.

Its interpreters, taint policy controller, taint manager, scheduler and quota webhook each ran on
the case's objects, with their gates on, until nothing changed.
"""

import pytest

from apportion._api.inputs import Edits, as_sources, read_fleet
from apportion._api.plans import make_plan, plan_options
from apportion._manifests.redaction.allow_list import redacted
from apportion._manifests.writing import write_manifests
from apportion._model.clusters import Cluster
from apportion._model.quantities import parse_amount
from tests.conformance.cases import cases


def sizes(components):
    def requests(each):
        given = each.get("replicaRequirements", {}).get("resourceRequest", {})
        return {name: parse_amount(name, str(amount)) for name, amount in given.items()}

    return {each["name"]: (each["replicas"], requests(each)) for each in components or ()}


def shares(clusters):
    """Karmada lists an MPIJob's components in no fixed order."""
    return {c["name"]: (c.get("replicas"), sizes(c.get("components"))) for c in clusters or ()}


def check(objects, expect):
    fleet = read_fleet(as_sources(objects), (), Edits())
    options = plan_options(atomic=False, isolated=False, stages="place", strategy=None)
    outcome = make_plan(fleet, options).outcome
    clusters = (event.value for event in fleet.events if isinstance(event.value, Cluster))
    assert {each.name: sorted(map(str, each.taints)) for each in clusters} == expect["taints"]
    written = {f"lab/{each['metadata']['name']}": each for each in write_manifests(fleet, outcome)}
    for key, theirs in expect["bindings"].items():
        spec, status = written[key]["spec"], written[key].get("status", {})
        if "components" in theirs:
            assert sizes(spec.get("components")) == sizes(theirs["components"])
        evicted = sorted(each["fromCluster"] for each in spec.get("gracefulEvictionTasks", ()))
        assert evicted == theirs["evicted"]
        assert status.get("conditions", [{"reason": "Success"}])[0]["reason"] == theirs["reason"]
        assert shares(spec.get("clusters")) == shares(theirs["clusters"])


@pytest.mark.parametrize("case", cases("karmada-more"))
def test_bindings_are_written_as_karmada_writes_them(case):
    check(case["objects"], case["expect"])


@pytest.mark.parametrize("case", cases("karmada-more")[::5])
def test_a_snapshot_has_all_that_this_takes(case):
    check(list(map(redacted, case["objects"])), case["expect"])
