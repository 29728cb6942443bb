import pytest

from harness.conformance import failures
from tests.conformance.cases import cases


@pytest.mark.parametrize("case", cases("pack"))
def test_strategies_and_cpu_plans_agree_with_eru(case):
    assert failures(case) == []


@pytest.mark.parametrize("case", cases("edges", "edge-pack"))
def test_packing_handles_edge_cases(case):
    assert failures(case) == []
