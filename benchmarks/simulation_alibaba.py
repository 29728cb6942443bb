"""Ways to queue, admit and pack, on the Alibaba GPU trace at a load that fills its cluster.

All but the CPU time is simulated, and is the same on every machine. It prints a Markdown table.
"""

import argparse
import json

from apportion._model.durations import format_duration
from benchmarks.rig import SCHEDULERS, measure, shared

LOAD = ("--load", "1000", "--copies", "4", "--estimates", "1")
MODES = {"staged": (), "atomic": ("--atomic",), "quota alone": ("--stages", "admit")}
POLICIES = {"BestEffortFIFO": "best-effort", "StrictFIFO": "strict", "backfill": "backfill"}
VARIANTS = {
    f"{mode}, {policy}": (*options, "--queueing", queueing, *SCHEDULERS["apportion"])
    for mode, options in MODES.items()
    for policy, queueing in POLICIES.items()
} | SCHEDULERS
HEADER = ("Run", "Mean wait", "p99", "Longest", "GPUs in use", "Idle quota", "CPU")


def cells(run):
    (result,) = json.loads(run.output)["runs"]
    summary = result["summary"]
    assert summary["finished"] == summary["workloads"]
    waits = [format_duration(summary["wait"][name]) for name in ("mean", "p99", "max")]
    gpus, idle = result["utilisation"][0]["whileWaiting"], result["idleQuota"][0]["hours"]
    return [*waits, f"{gpus:.1%}", f"{idle:,.0f} GPU-hours", f"{run.cpu:.0f} s"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=VARIANTS)
    names = parser.parse_args().only or VARIANTS
    nodes = shared("data/traces/openb_node_list_gpu_node.csv.gz")
    pods = shared("data/traces/openb_pod_list_default.csv.gz")
    print(f"| {' | '.join(HEADER)} |\n|---|{'---:|' * (len(HEADER) - 1)}")
    for name in names:
        run = measure("simulate", nodes, "--trace", pods, *LOAD, *VARIANTS[name], "-o", "json")
        print(f"| {' | '.join([name, *cells(run)])} |", flush=True)


if __name__ == "__main__":
    main()
