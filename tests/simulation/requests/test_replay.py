import json
from random import Random

import msgspec
import pytest

from apportion._api.request_simulations import request_runs
from apportion._api.variants import baseline
from apportion._model.errors import InputError
from apportion._simulation.requests.policies import BUILT_IN_POLICIES
from apportion._simulation.requests.replay import RequestRun, simulate_requests
from apportion._simulation.requests.replica import ReplicaModel
from apportion._simulation.requests.traces import read_trace
from tests.route.builders import config, gated, plugin


def trace(*requests):
    """Each request is its second, prompt tokens, output tokens and block ids."""
    names = ("timestamp", "input_length", "output_length", "hash_ids")
    return "\n".join(
        json.dumps(dict(zip(names, (second * 1000, *rest), strict=True)))
        for second, *rest in requests
    )


def run(text, policy="round-robin", load=1, **figures):
    model = ReplicaModel(**figures)
    runs = {"only": RequestRun(policy, model)}
    return simulate_requests(read_trace(text), runs, load=load).policies[0]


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


def test_a_prefill_slows_the_replies_beside_it():
    # The first decodes from 1 s. From 2 to 4 s a step takes 0.1 + 0.4 s, which leaves 6 of its 20.
    text = trace((0, 500, 20, []), (2, 1000, 10, []))
    result = run(text, **ONE_SLOW | {"prefill_tokens_per_second": 500, "prefill_chunk": 200})
    between, whole = result.time_between_tokens.percentiles, result.time_to_end.percentiles
    assert (between[0], between[100], whole[0], whole[100]) == (0.1, 3.6 / 20, 3, 4.6)


def test_prefill_apart_costs_a_transfer_and_leaves_decoding_undisturbed():
    # Prefills end at 2 and 3 s. Of the second, only the block that decode lacks is transferred.
    text = trace((0, 1024, 100, [1, 2]), (0, 1024, 100, [1, 3]))
    model = ONE_SLOW | {"replicas": 2, "prefill_replicas": 1, "transfer_tokens_per_second": 2048}
    result = run(text, "llm-d-pd", **model)
    assert three_waits(result) == (2.5, 2.875, 3.25)
    assert (result.time_between_tokens.p99, result.requests_by_replica) == (0.1, (2, 2))


def test_our_default_holds_a_long_prompt_for_a_short_one():
    text = trace((0, 5120, 1, []), (1, 51_200, 1, []), (2, 512, 1, []))
    assert three_waits(run(text, "default", **ONE_SLOW)) == (9, 10, 110)
    assert three_waits(run(text, "default-no-queue", **ONE_SLOW)) == (10, 109, 109)


def test_a_configs_flow_control_rejects_and_serves_by_priority():
    line = '{"timestamp": 0, "input_length": 512, "output_length": 0, "priority": %d}'
    text = "\n".join(line % priority for priority in (0, 0, 5, 0))
    result = run(text, gated(maxRequests=2), **ONE_SLOW)
    figures = [(p.priority, p.rejected, p.time_to_first_token.mean) for p in result.by_priority]
    assert (result.rejected, figures) == (1, [(5, 0, 2), (0, 1, 2)])


def test_two_routers_lose_hits_unless_they_read_the_caches():
    turns = [(n, 1024, 1, [n % 50, 50 + n % 50]) for n in range(200)]
    precise = plugin(
        "prefix-cache-scorer", prefixMatchInfoProducerName="precise-prefix-cache-producer"
    )
    policies = [("default", 1), ("default", 2), (config(precise), 2)]
    one, two, exact = (run(trace(*turns), p, routers=n).block_hit_rate for p, n in policies)
    assert two < 0.65 < one == exact == 0.75


def test_counts_multiply_the_runs_and_a_comparison_may_have_its_own():
    runs = request_runs(["round-robin,routers=2"], {"replicas": ["2,4"], "routers": ["1"]})
    assert {label: (r.model.replicas, r.model.routers) for label, r in runs.items()} == {
        "default,replicas=2": (2, 1),
        "round-robin,replicas=2,routers=2": (2, 2),
        "default,replicas=4": (4, 1),
        "round-robin,replicas=4,routers=2": (4, 2),
    }
    assert list(request_runs(["replicas=3"])) == ["default", "default,replicas=3"]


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
    text = read_trace(shared_system_prompt(1, 7, count=100))
    policies = {name: RequestRun(name, ReplicaModel(routers=2)) for name in BUILT_IN_POLICIES}
    first, again, other = (simulate_requests(text, policies, seed=seed) for seed in (1, 1, 2))
    assert msgspec.json.encode(first) == msgspec.json.encode(again)
    assert first.policies != other.policies


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replicas": 0}, "replicas: expected 1 to"),
        ({"prefill_replicas": 8}, "prefill replicas: expected fewer than the 8"),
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


def test_an_unknown_policy_is_named():
    with pytest.raises(InputError, match="--compare: expected a config file or one of default"):
        request_runs(["best"])
