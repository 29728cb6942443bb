"""Routing policies on the Mooncake and Azure traces. Every time here is simulated."""

import argparse
from functools import cache
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from apportion._files import read_documents, read_text
from apportion._route.config_documents import find_config
from apportion._simulation.requests.policies import BUILT_IN_POLICIES
from apportion._simulation.requests.replay import RequestRun, simulate_requests
from apportion._simulation.requests.replica import ReplicaModel
from apportion._simulation.requests.traces import BLOCK_TOKENS, read_trace
from benchmarks.rig import shared

MOONCAKE = "mooncake_conversation_trace.jsonl.gz"
SYNTHETIC = "mooncake_synthetic_trace.jsonl.gz"
AZURE = ("AzureLLMInferenceTrace_conv.csv.gz", "AzureLLMInferenceTrace_code.csv.gz")
BEHIND_A_SYSTEM_PROMPT = "the conversations behind a system prompt of 4,096 tokens"
BASELINE = "main/optimized-baseline.yaml"
OURS = ("default", "default-no-metrics")
TARGET_MEAN, TARGET_HITS, TOLERANCE = 1.10, 24.0, 0.05


class Figures(NamedTuple):
    mean: float  # seconds to the first token
    p99: float
    hits: float  # percent of blocks
    balance: float

    def __str__(self):
        return (
            f"mean {self.mean:6.3f} s  p99 {self.p99:6.2f} s  "
            f"hits {self.hits:5.2f}%  busiest/mean {self.balance:4.2f}"
        )


class Reference(NamedTuple):
    at_2000: Figures
    hits_at: dict[int, float]


# Recorded from an independent implementation of the same replica model, by blocks of cache.
REFERENCE = {
    "round-robin": Reference(Figures(2.05, 12.2, 7.96, 1.00), {1000: 6.12, 4000: 9.81}),
    "second-block-hash": Reference(Figures(2.06, 13.1, 26.17, 1.07), {1000: 17.39, 4000: 33.22}),
    "llm-d-weights": Reference(Figures(1.36, 9.4, 25.50, 1.05), {1000: 17.05, 4000: 32.15}),
    "least-backlog": Reference(Figures(1.06, 8.0, 25.33, 1.03), {1000: 17.18, 4000: 32.12}),
}
# Mean seconds under llm-d's optimized baseline by trace and load, from a separate model of it.
RECORDED_BASELINE = {
    (MOONCAKE, 1): 1.10,
    (MOONCAKE, 2): 1.72,
    (BEHIND_A_SYSTEM_PROMPT, 1): 1.12,
    (SYNTHETIC, 1): 0.85,
    (SYNTHETIC, 2): 1.56,
}


def figures(result):
    waits = result.time_to_first_token
    return Figures(waits.mean, waits.p99, 100 * result.block_hit_rate, result.busiest_over_mean)


@cache
def trace_of(name):
    if name != BEHIND_A_SYSTEM_PROMPT:
        return read_trace(read_text(shared(f"data/traces/{name}")))
    trace, system = trace_of(MOONCAKE), tuple(range(-8, 0))
    added = len(system) * BLOCK_TOKENS
    requests = [
        replace(each, prompt_tokens=each.prompt_tokens + added, block_ids=system + each.block_ids)
        for each in trace.requests
    ]
    return replace(trace, requests=requests)


def policy_of(name):
    """A built-in policy, or one of llm-d's own config files."""
    if name in BUILT_IN_POLICIES:
        return name
    return find_config(read_documents(shared(f"data/llm-d-configs/{name}")))


def results(trace, policy, seeds, load=1, **model):
    """One for each seed. As in the recorded figures, a prefill slows no decoding unless asked."""
    runs = {policy: RequestRun(policy_of(policy), ReplicaModel(**{"prefill_chunk": 0} | model))}
    return [
        simulate_requests(trace_of(trace), runs, load=load, seed=seed).policies[0]
        for seed in range(seeds)
    ]


def measure(trace, policies, seeds, load=1, **model):
    """Each policy's figures, averaged over the seeds."""
    rows = {name: map(figures, results(trace, name, seeds, load, **model)) for name in policies}
    return {name: Figures(*map(fmean, zip(*row, strict=True))) for name, row in rows.items()}


def show(title, rows):
    print(f"\n{title}")
    for name, row in rows.items():
        print(f"  {name:30}{row}", flush=True)


def check(claim, holds):
    print(f"  {'met' if holds else 'MISSED':7}{claim}")
    return holds


def near(ours, theirs):
    return abs(ours - theirs) <= TOLERANCE * theirs


def baseline_checks(seeds):
    """Our default, with its queue and without, beside llm-d's baseline config."""
    for (trace, load), recorded in RECORDED_BASELINE.items():
        rows = measure(trace, ("default", "default-no-queue", BASELINE), seeds, load)
        show(f"{trace} at load {load}", rows)
        ours, unqueued, theirs = rows.values()
        yield check(
            f"llm-d's is within 5% of the recorded {recorded} s", near(theirs.mean, recorded)
        )
        for what, ratio, most in (
            ("our mean", ours.mean / theirs.mean, 1 if load == 1 else 0.9),
            ("our p99", ours.p99 / theirs.p99, 1.1),
            ("our mean with no queue", unqueued.mean / theirs.mean, 1),
        ):
            yield check(f"{what} is {ratio:.3f} of theirs; at most {most}", ratio <= most)


def show_two_routers(seeds):
    for trace, load in ((MOONCAKE, 1), (MOONCAKE, 2), (SYNTHETIC, 1), (SYNTHETIC, 2)):
        rows = measure(trace, ("default", BASELINE), seeds, load, routers=2)
        show(f"{trace} at load {load}, with two routers", rows)


def mooncake_checks(trace, seeds):
    rows = measure(trace, BUILT_IN_POLICIES, seeds)
    show("Mooncake, 8 replicas of 2,000 blocks", rows)
    for name in OURS:
        holds = rows[name].mean <= TARGET_MEAN and rows[name].hits >= TARGET_HITS
        yield check(f"{name}: mean at most {TARGET_MEAN} s, hits at least {TARGET_HITS}%", holds)
    for name, (recorded, _) in REFERENCE.items():
        yield check(f"{name} within 5% of {recorded}", all(map(near, rows[name], recorded)))
    for blocks in (1000, 4000):
        rows = measure(trace, ("default", *REFERENCE), seeds, cache_blocks=blocks)
        show(f"Mooncake, 8 replicas of {blocks:,} blocks", rows)
        for name, (_, hits_at) in REFERENCE.items():
            claim = f"{name} within 5% of {hits_at[blocks]}% hits"
            yield check(claim, near(rows[name].hits, hits_at[blocks]))
    rows = measure(trace, (*OURS, "llm-d-baseline", "least-requests"), seeds, max_running=6)
    show("Mooncake, 8 replicas of 2,000 blocks that each decode at most 6 requests", rows)


def azure_checks(trace, seeds):
    for load in (1, 2):
        rows = measure(trace, (*OURS, BASELINE, "least-requests", "round-robin"), seeds, load)
        show(f"{trace} at load {load}", rows)
        for name in OURS:
            holds = rows[name].mean <= rows["least-requests"].mean
            yield check(f"{name}: mean no worse than least-requests", holds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parts = ("baseline", "routers", "azure", "reference")
    parser.add_argument("--only", choices=parts, action="append", help="run only this part")
    options = parser.parse_args()
    wanted, held = options.only or parts, []
    if "baseline" in wanted:
        held += baseline_checks(options.seeds)
    if "routers" in wanted:
        show_two_routers(options.seeds)
    for trace in AZURE if "azure" in wanted else ():
        held += azure_checks(trace, options.seeds)
    if "reference" in wanted:
        held += mooncake_checks(MOONCAKE, options.seeds)
    raise SystemExit(not all(held))


if __name__ == "__main__":
    main()
