"""Changes that `benchmarks.kueue_live` applied to a real Kueue, and how that then settled."""

import pytest

from apportion._report.settled import as_settled
from benchmarks.kueue_live import Trial, predicted
from tests.conformance.cases import cases


@pytest.mark.parametrize("case", cases("kueue-live") + cases("kueue-live-elastic"))
def test_the_settled_plan_is_what_kueue_did(case):
    trial = Trial(case["id"], case["fair_sharing"], case["what"], case["dump"], case["change"])
    assert predicted(as_settled(trial.plan())) == case["outcome"]
