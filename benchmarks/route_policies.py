"""Routing policies on the Mooncake and Azure traces. Every time here is simulated."""

import argparse
from itertools import product
from statistics import fmean
from typing import NamedTuple

from apportion._files import read_text
from apportion._simulation.requests.policies import BUILT_IN_POLICIES
from apportion._simulation.requests.replay import simulate_requests
from apportion._simulation.requests.replica import ReplicaModel
from benchmarks.rig import shared

MOONCAKE = "mooncake_conversation_trace.jsonl.gz"
SYNTHETIC = "mooncake_synthetic_trace.jsonl.gz"
AZURE = ("AzureLLMInferenceTrace_conv.csv.gz", "AzureLLMInferenceTrace_code.csv.gz")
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
    (SYNTHETIC, 1): 0.85,
    (SYNTHETIC, 2): 1.56,
}


def figures(result):
    waits = result.time_to_first_token
    return Figures(waits.mean, waits.p99, 100 * result.block_hit_rate, result.busiest_over_mean)


def measure(path, policies, seeds, load=1, **model):
    """Each policy's figures, averaged over the seeds."""
    text, named = read_text(path), {name: name for name in policies}
    runs = [
        simulate_requests(text, named, model=ReplicaModel(**model), load=load, seed=seed).policies
        for seed in range(seeds)
    ]
    return {
        name: Figures(*map(fmean, zip(*map(figures, results), strict=True)))
        for name, *results in zip(policies, *runs, strict=True)
    }


def show(title, rows):
    print(f"\n{title}")
    for name, row in rows.items():
        print(f"  {name:20}{row}")


def check(claim, holds):
    print(f"  {'met' if holds else 'MISSED':7}{claim}")
    return holds


def near(ours, theirs):
    return abs(ours - theirs) <= TOLERANCE * theirs


def baseline_checks(folder, seeds):
    """Our default beside llm-d's. What is checked is that llm-d's is played as well as recorded."""
    for name, load in product((MOONCAKE, SYNTHETIC, *AZURE), (1, 2)):
        rows = measure(folder / name, ("default", "llm-d-baseline"), seeds, load)
        show(f"{name} at load {load}", rows)
        ours, theirs = (row.mean for row in rows.values())
        print(f"  we {'lose' if ours > theirs else 'win'}: {ours / theirs - 1:+.1%} in the mean")
        if recorded := RECORDED_BASELINE.get((name, load)):
            yield check(f"llm-d-baseline within 5% of {recorded} s", near(theirs, recorded))


def mooncake_checks(path, seeds):
    rows = measure(path, BUILT_IN_POLICIES, seeds)
    show("Mooncake, 8 replicas of 2,000 blocks", rows)
    for name in OURS:
        holds = rows[name].mean <= TARGET_MEAN and rows[name].hits >= TARGET_HITS
        yield check(f"{name}: mean at most {TARGET_MEAN} s, hits at least {TARGET_HITS}%", holds)
    for name, (recorded, _) in REFERENCE.items():
        yield check(f"{name} within 5% of {recorded}", all(map(near, rows[name], recorded)))
    for blocks in (1000, 4000):
        rows = measure(path, ("default", *REFERENCE), seeds, cache_blocks=blocks)
        show(f"Mooncake, 8 replicas of {blocks:,} blocks", rows)
        for name, (_, hits_at) in REFERENCE.items():
            claim = f"{name} within 5% of {hits_at[blocks]}% hits"
            yield check(claim, near(rows[name].hits, hits_at[blocks]))
    rows = measure(path, (*OURS, "llm-d-baseline", "least-requests"), seeds, max_running=6)
    show("Mooncake, 8 replicas of 2,000 blocks that each decode at most 6 requests", rows)


def azure_checks(path, seeds):
    rows = measure(path, (*OURS, "least-requests", "round-robin"), seeds)
    show(path.name, rows)
    for name in OURS:
        holds = rows[name].mean <= rows["least-requests"].mean
        yield check(f"{name}: mean no worse than least-requests", holds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only-baseline", action="store_true", help="only compare with llm-d")
    options = parser.parse_args()
    folder = shared("data/traces")
    held = list(baseline_checks(folder, options.seeds))
    if not options.only_baseline:
        held += mooncake_checks(folder / MOONCAKE, options.seeds)
        for name in AZURE:
            held += azure_checks(folder / name, options.seeds)
    raise SystemExit(not all(held))


if __name__ == "__main__":
    main()
