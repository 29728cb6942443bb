"""Simulated figures on the Mooncake and Azure traces, with 8 replicas of 2,000 blocks."""

from functools import cache

import pytest

from apportion._files import read_text
from apportion._simulation.requests.replay import replay
from apportion._simulation.requests.replica import ReplicaModel
from apportion._simulation.requests.traces import read_trace
from benchmarks.route_policies import (
    AZURE,
    MOONCAKE,
    RECORDED_BASELINE,
    REFERENCE,
    SYNTHETIC,
    figures,
)
from harness.machine import shared


@cache
def requests_of(name):
    return read_trace(read_text(shared(f"data/traces/{name}")))[1]


def run(name, policy):
    return replay(requests_of(name), policy, policy, ReplicaModel(), seed=0)


@pytest.mark.parametrize("policy", REFERENCE)
def test_an_independent_models_figures_are_reproduced_within_5_percent(policy):
    assert figures(run(MOONCAKE, policy)) == pytest.approx(REFERENCE[policy].at_2000, rel=0.05)


@pytest.mark.parametrize("name", [MOONCAKE, SYNTHETIC])
def test_llm_ds_baseline_does_as_well_as_in_a_separate_model_of_it(name):
    mean = run(name, "llm-d-baseline").time_to_first_token.mean
    assert mean == pytest.approx(RECORDED_BASELINE[name, 1], rel=0.03)


def test_the_default_policy_is_quick_and_hits_on_mooncake_without_metrics():
    result = run(MOONCAKE, "default-no-metrics")
    assert result.time_to_first_token.mean <= 1.10
    assert result.block_hit_rate >= 0.24


@pytest.mark.parametrize("name", AZURE)
def test_the_default_policy_is_no_worse_than_least_requests_on_azure(name):
    ours, theirs = (run(name, each) for each in ("default-no-metrics", "least-requests"))
    assert ours.time_to_first_token.mean <= theirs.time_to_first_token.mean
    assert ours.time_to_first_token.p99 <= theirs.time_to_first_token.p99
