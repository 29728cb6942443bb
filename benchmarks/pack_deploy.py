"""CPU time of `pack.deploy`, beside Eru's recorded time on the same nodes."""

import argparse
import time

from apportion import pack

# Strategy, nodes, count, our target in ms, and Eru ff909eef's recorded time.
CASES = [
    ("auto", 10_000, 100_000, 7.1, 71),
    ("global", 10_000, 100_000, 6.2, 62),
    ("fill", 10_000, 10, 3.7, 3.7),
]


def columns(nodes):
    numbers = range(nodes)
    return (
        [f"node-{i}" for i in numbers],
        [10 + i * 7919 % 41 for i in numbers],
        [i * 104729 % 7 for i in numbers],
        [i * 31337 % 500 / 1000 for i in numbers],
        [(5 + i * 613 % 11) / 1000 for i in numbers],
    )


def least_ms(runs, call, *arguments):
    times = []
    for _ in range(runs):
        start = time.process_time()
        call(*arguments)
        times.append(time.process_time() - start)
    return min(times) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    runs = parser.parse_args().runs
    print(f"{'strategy':10}{'nodes':>8}{'Slots ms':>10}{'deploy ms':>11}{'target':>8}{'Eru ms':>8}")
    missed = False
    for strategy, nodes, count, target, eru in CASES:
        given = columns(nodes)
        slots = pack.Slots(*given)
        wanted = count * nodes - sum(given[2]) if strategy == "fill" else count
        if sum(pack.deploy(strategy, slots, count, 0).values()) != wanted:
            raise SystemExit(f"{strategy} did not place {wanted:,} instances")
        building = least_ms(runs, pack.Slots, *given)
        ours = least_ms(runs, pack.deploy, strategy, slots, count, 0)
        print(f"{strategy:10}{nodes:8,}{building:10.2f}{ours:11.2f}{target:8}{eru:8}")
        missed |= ours > target
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
