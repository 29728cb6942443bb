"""Simulated figures on the Mooncake and Azure traces, with 8 replicas of 2,000 blocks."""

import pytest

from benchmarks.route_policies import (
    AZURE,
    BASELINE,
    MOONCAKE,
    RECORDED_BASELINE,
    REFERENCE,
    SYNTHETIC,
    measure,
)
from harness.machine import shared


@pytest.fixture(autouse=True)
def _needs_the_traces():
    shared("data/traces")


def run(trace, policy, load=1):
    return measure(trace, [policy], 1, load)[policy]


@pytest.mark.parametrize("policy", REFERENCE)
def test_an_independent_models_figures_are_reproduced_within_5_percent(policy):
    assert run(MOONCAKE, policy) == pytest.approx(REFERENCE[policy].at_2000, rel=0.05)


def test_llm_ds_baseline_is_the_built_in_one_and_does_as_in_a_separate_model_of_it():
    theirs = run(SYNTHETIC, BASELINE)
    assert theirs.mean == pytest.approx(RECORDED_BASELINE[SYNTHETIC, 1], rel=0.03)
    assert run(SYNTHETIC, "llm-d-baseline") == theirs


def test_the_default_policy_beats_llm_ds_baseline_by_a_tenth_at_double_load():
    ours, theirs = (run(SYNTHETIC, each, load=2) for each in ("default", BASELINE))
    assert ours.mean <= 0.9 * theirs.mean
    assert ours.p99 <= 1.1 * theirs.p99


def test_the_default_policy_is_quick_and_hits_on_mooncake_without_metrics():
    result = run(MOONCAKE, "default-no-metrics")
    assert result.mean <= 1.10
    assert result.hits >= 24


@pytest.mark.parametrize("name", AZURE)
def test_the_default_policy_is_no_worse_than_least_requests_on_azure(name):
    ours, theirs = (run(name, each) for each in ("default-no-metrics", "least-requests"))
    assert ours.mean <= theirs.mean
    assert ours.p99 <= theirs.p99
