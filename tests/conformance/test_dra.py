"""DRA, against answers recorded from its peers.

`scheduler` and `kueue` are from `benchmarks.dra_agreement`. `allocator` and `cel` are from the
libraries of Kubernetes 1.36, for Pods that came to one node in turn.
"""

import pytest

import apportion
from harness import dra_kueue, dra_scheduler
from harness.random_devices import resource, selectors
from tests.conformance.cases import cases
from tests.dra.builders import job, node, template

# Expressions with these have a value in Kubernetes, and leave a plan undecided.
LACKED = ("optMap", "isInteger", ".find(", "bind(unused")


@pytest.mark.parametrize("case", cases("dra", "scheduler", "allocator"))
def test_pods_get_the_same_nodes_and_devices(case):
    assert dra_scheduler.planned(case["input"]) == case["expect"]


@pytest.mark.parametrize("case", cases("dra", "kueue"))
def test_workloads_are_charged_the_same(case):
    assert dra_kueue.planned(case["input"]) == case["expect"]


@pytest.mark.parametrize("case", cases("dra", "cel"))
def test_a_selector_has_the_same_value_or_is_undecided(case):
    expression, (own, published) = case["input"]["expression"], node("a")
    published["spec"] |= {"driver": "g.io", "devices": [case["input"]["device"]]}
    fleet = [resource("DeviceClass", "gpu", {}), template(selectors=selectors(expression))]
    plan = apportion.plan([*fleet, own, published, job("j")]).to_dict()
    fits = bool(plan["packing"]["default/job/j"]["nodes"])
    expected = "error" if any(each in expression for each in LACKED) else case["expect"]
    assert ("error" if plan.get("undecided") else fits) == expected
