import pytest

from harness.conformance import failures
from tests.conformance.cases import cases


@pytest.mark.parametrize("case", cases("admit") + cases("admit-more"))
def test_admission_agrees_with_kueue(case):
    assert failures(case) == []


@pytest.mark.parametrize("case", cases("edges", "edge-admit"))
def test_admission_handles_edge_cases(case):
    assert failures(case) == []
