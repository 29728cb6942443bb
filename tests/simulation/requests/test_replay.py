import json
from random import Random

import msgspec
import pytest

from apportion._api import simulations
from apportion._api.variants import baseline
from apportion._model.errors import InputError
from apportion._simulation.requests.policies import BUILT_IN_POLICIES
from apportion._simulation.requests.replay import simulate_requests
from apportion._simulation.requests.replica import ReplicaModel
from tests.route.builders import config


def trace(*requests):
    """Each request is its second, prompt tokens, output tokens and block ids."""
    names = ("timestamp", "input_length", "output_length", "hash_ids")
    return "\n".join(
        json.dumps(dict(zip(names, (second * 1000, *rest), strict=True)))
        for second, *rest in requests
    )


def run(text, policy="round-robin", load=1, **figures):
    model = ReplicaModel(**figures)
    return simulate_requests(text, {"only": policy}, model=model, load=load).policies[0]


def three_waits(result):
    waits = result.time_to_first_token
    return waits.percentiles[0], waits.p50, waits.percentiles[100]


# At a block a second the first prefills for 2 s. The second hits a block and prefills from 2 to
# 3 s. The third, a repeat of the first, needs no prefill.
PAPER = trace((0, 1024, 100, [1, 2]), (0.5, 1024, 100, [1, 3]), (2, 1024, 1, [1, 2]))
ONE_SLOW = {"replicas": 1, "prefill_tokens_per_second": 512, "decode_seconds_per_token": 0.1}


def test_a_small_queue_waits_as_worked_out_on_paper():
    result = run(PAPER, **ONE_SLOW)
    assert three_waits(result) == (1, 2, 2.5)
    assert result.time_to_first_token.mean == pytest.approx(5.5 / 3)
    assert result.block_hit_rate == result.token_hit_rate == 3 / 6


def test_a_limit_on_decoding_makes_requests_wait_for_whole_replies():
    # The first decodes until 12 s, and the second from 13 to 23 s.
    assert three_waits(run(PAPER, max_running=1, **ONE_SLOW)) == (2, 12.5, 21)


def test_load_brings_arrivals_closer():
    assert three_waits(run(PAPER, load=4, **ONE_SLOW)) == (2, 2.5, 2.875)


def test_a_full_cache_loses_the_end_of_a_prompt_first():
    text = trace((0, 1500, 1, [1, 2, 3]), (1, 512, 1, [4]), (2, 1500, 1, [1, 2, 3]))
    result = run(text, replicas=1, cache_blocks=3)
    assert (result.block_hit_rate, result.token_hit_rate) == (2 / 7, 1024 / 3512)


def test_balance_is_the_busiest_replica_over_the_mean():
    result = run(PAPER, replicas=2)
    assert (result.requests_by_replica, result.busiest_over_mean) == ((2, 1), 2 / 1.5)


def shared_system_prompt(blocks, per_second, count=1500):
    chance, now, requests = Random(0), 0, []
    for _ in range(count):
        now += chance.expovariate(per_second)
        tokens = blocks * 512 + chance.randint(20, 400)
        requests.append((now, tokens, chance.randint(50, 450), list(range(blocks))))
    return trace(*requests)


@pytest.mark.parametrize("policy", ["default", "default-no-metrics"])
@pytest.mark.parametrize(("blocks", "per_second", "limit"), [(4, 7, 8), (16, 6, 8), (16, 28, 32)])
def test_one_system_prompt_does_not_pile_requests_on_a_limited_replica(
    policy, blocks, per_second, limit
):
    text = shared_system_prompt(blocks, per_second)
    ours, spread = (run(text, each, max_running=limit) for each in (policy, "least-requests"))
    assert ours.time_to_first_token.mean < spread.time_to_first_token.mean + 0.05
    assert ours.busiest_over_mean < 1.15


def test_a_config_drives_the_real_picker():
    text = shared_system_prompt(4, 7, count=100)
    assert max(run(text, config("prefix-cache-scorer")).requests_by_replica) == 100
    assert max(run(text, config("active-request-scorer")).requests_by_replica) < 20


def test_a_seed_fixes_the_run():
    text, policies = shared_system_prompt(1, 7, count=100), {n: n for n in BUILT_IN_POLICIES}
    first, again, other = (simulate_requests(text, policies, seed=seed) for seed in (1, 1, 2))
    assert msgspec.json.encode(first) == msgspec.json.encode(again)
    assert first.policies != other.policies


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replicas": 0}, "replicas: expected 1 to"),
        ({"max_running": 0}, "max running: expected 1 to"),
        ({"policy": config("nope")}, "policy only: .*unsupported plugin type nope"),
        ({"policy": config("prefill-filter")}, "policy only: its filters keep no replica"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        run(PAPER, **options)


@pytest.mark.parametrize("load", ["0", "nan"])
def test_a_bad_load_is_named(load):
    with pytest.raises(InputError, match="--load: expected"):
        baseline([("load", load)])


def test_an_unknown_policy_is_named(save):
    inputs = simulations.read_inputs([save(PAPER)])
    with pytest.raises(InputError, match="--compare: expected a config file or one of default"):
        simulations.simulate_request_trace(inputs, baseline(), ["best"], ReplicaModel())
