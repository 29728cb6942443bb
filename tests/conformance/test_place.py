import pytest

from harness.conformance import failures
from tests.conformance.cases import cases


@pytest.mark.parametrize("case", cases("place"))
def test_placement_agrees_with_karmada(case):
    assert failures(case) == []


@pytest.mark.parametrize("case", cases("edges", "edge-place"))
def test_placement_handles_edge_cases(case):
    assert failures(case) == []
