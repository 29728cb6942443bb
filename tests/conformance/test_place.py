import pytest

from tests.conformance.cases import cases
from tests.conformance.check import failures


@pytest.mark.parametrize("case", cases("place"))
def test_placement_agrees_with_karmada(case):
    assert failures(case) == []


@pytest.mark.parametrize("case", cases("edges", "edge-place"))
def test_placement_handles_edge_cases(case):
    assert failures(case) == []
