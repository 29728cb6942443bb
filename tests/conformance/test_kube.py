import pytest

from harness.conformance import failures
from tests.conformance.cases import cases


@pytest.mark.parametrize("case", cases("kube"))
def test_the_node_and_the_victims_agree_with_kube_scheduler(case):
    assert failures(case) == []
