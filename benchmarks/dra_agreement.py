"""Plans of random clusters with DRA devices, beside a real kube-scheduler or a real Kueue."""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from harness import dra_kueue, dra_scheduler


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=("kube-scheduler", "kueue"))
    parser.add_argument("--clusters", type=int, default=100)
    parser.add_argument("--seed", type=int, action="append", help="only these clusters")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep each dump and result")
    given, counts = parser.parse_args(), Counter()
    peer = dra_kueue if given.peer == "kueue" else dra_scheduler
    with tempfile.TemporaryDirectory() as folder, dra_scheduler.DevicePlane(folder) as plane:
        if peer is dra_kueue:
            dra_kueue.prepare(plane)
        for seed in given.seed or range(given.clusters):
            dump, real = peer.compare(plane, seed)
            verdict = peer.verdict(dump, real)
            counts.update({verdict: 1, "work": len(real)})
            counts["work that waits"] += list(real.values()).count(None)
            if verdict != "agrees":
                print(f"seed {seed}: {verdict}", flush=True)
            if given.save:
                saved = {"apiVersion": "v1", "kind": "List", "items": dump, "real": real}
                (given.save / f"{seed}.json").write_text(json.dumps(saved))
    for name, count in sorted(counts.items()):
        print(f"{name:20}{count:6}")
    sys.exit(counts["differs"] > 0)


if __name__ == "__main__":
    main()
