import pytest

from harness.conformance import failures
from tests.conformance.cases import cases

FOUNDING = [
    each for each in cases("edges", "founding") if "config" in each.values[0].get("input", {})
]


@pytest.mark.parametrize("case", cases("route"))
def test_the_picker_agrees_with_llm_d(case):
    assert failures(case) == []


@pytest.mark.parametrize("case", [*FOUNDING, *cases("edges", "edge-route")])
def test_the_picker_handles_edge_cases(case):
    assert failures(case) == []
