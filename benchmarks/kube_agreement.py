"""Plans of random clusters, beside what a real kube-scheduler then does with them."""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from harness import kube_scheduler
from harness.control_plane import ControlPlane


def differences(planned, real):
    keys = sorted(planned.keys() | real.keys())
    counts = ((key, planned.get(key, 0), real.get(key, 0)) for key in keys)
    return ", ".join(f"{key} {ours} for {theirs}" for key, ours, theirs in counts if ours != theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", type=int, default=200)
    parser.add_argument("--seed", type=int, action="append", help="only these clusters")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep each dump and result")
    given = parser.parse_args()
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder, ControlPlane(folder) as plane:
        kube_scheduler.prepare(plane)
        for seed in given.seed or range(given.clusters):
            result = kube_scheduler.compare(plane, seed)
            plan, real, verdict = result.planned, result.real, result.verdict
            kind = "with preemption" if plan.victims or real.victims else "without preemption"
            counts.update([(kind, "clusters"), (kind, verdict)])
            counts[kind, "same nodes and victims"] += plan == real
            if verdict != "agrees":
                pending = differences(plan.pending, real.pending)
                print(f"seed {seed}, {kind}: {verdict}; pending {pending}", flush=True)
            if given.save:
                found = {"pending": real.pending, "nodes": [*real.nodes.items()]}
                found["victims"] = sorted(real.victims)
                dump = {"apiVersion": "v1", "kind": "List", "items": result.dump, "real": found}
                (given.save / f"{seed}.json").write_text(json.dumps(dump))
    for (kind, name), count in sorted(counts.items()):
        print(f"{kind:20}{name:24}{count:4}")
    sys.exit(counts["without preemption", "differs"] > 0)


if __name__ == "__main__":
    main()
