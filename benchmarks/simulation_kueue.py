"""The whole `apportion simulate` process on Kueue's performance scenarios.

Kueue's times are those that it publishes beside each scenario, for playing it live. They include
the run times and an API server, so they say what a simulation saves, not whose scheduler is faster.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.rig import measure, shared

# The workloads, Kueue's wall seconds, and our target in CPU seconds.
SCENARIOS = {
    "baseline": (15_000, 351, 20),
    "large-scale": (50_000, 1179, None),
    "tas": (15_000, 401, None),
}
STEADY_SIZES = (10_000, 100_000)


def steady(folder, count):
    """A run in which only a few workloads are ever alive."""
    workloads = [{"runtimeMs": 50, "request": 1}]
    streams = [{"count": count, "creationIntervalMs": 10, "workloads": workloads}]
    queues = [{"count": 1, "nominalQuota": 8, "workloadsSets": streams}]
    path = Path(folder) / f"{count}.json"
    path.write_text(json.dumps({"cohorts": [{"count": 1, "queuesSets": queues}]}))
    return measure("simulate", path, "-o", "json")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    missed = False
    print(f"{'scenario':12}{'finished':>9}{'CPU s':>7}{'target':>8}{'MiB':>6}{'Kueue, live s':>15}")
    for name, (workloads, live, target) in SCENARIOS.items():
        generator = shared(f"data/manifests/kueue-perf/{name}/generator.yaml")
        run = measure("simulate", generator, "-o", "json", runs=given.runs)
        finished = json.loads(run.output)["summary"]["finished"]
        print(f"{name:12}{finished:9,}{run.cpu:7.1f}{target or '':8}{run.peak:6}{live:15,}")
        missed |= finished != workloads or bool(target and run.cpu > target)
    with tempfile.TemporaryDirectory() as folder:
        small, large = (steady(folder, count) for count in STEADY_SIZES)
    each = ((large.peak - small.peak) << 20) // (STEADY_SIZES[1] - STEADY_SIZES[0])
    print(f"In a steady run, each further workload adds {each:,} bytes to the peak.")
    sys.exit(missed)


if __name__ == "__main__":
    main()
