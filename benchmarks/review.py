"""The CPU of `audit` and `diff` beside that of `plan`, on the Alibaba GPU fleet."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.rig import measure, shared, write_scenario

MOST_TIMES_PLAN = 2.5


def commands(folder, scale):
    """The change halves each quota of one ClusterQueue."""
    fleet = write_scenario(folder / "fleet.json", "openb", "--scale", str(scale))
    document = json.loads(fleet.read_bytes())
    queue = next(each for each in document["items"] if each["kind"] == "ClusterQueue")
    for group in queue["spec"]["resourceGroups"]:
        for quota in (each for flavor in group["flavors"] for each in flavor["resources"]):
            digits = str(quota["nominalQuota"]).rstrip("mMGTi")
            quota["nominalQuota"] = f"{int(digits) // 2}{str(quota['nominalQuota'])[len(digits) :]}"
    (change := folder / "change.json").write_text(json.dumps(queue))
    (changed := folder / "changed.json").write_text(json.dumps(document))
    return {
        "plan": ("plan", fleet),
        "audit": ("audit", fleet),
        "diff --with": ("diff", fleet, "--with", change),
        "diff OLD NEW": ("diff", fleet, changed),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--scale", type=int, default=1)
    given = parser.parse_args()
    shared("data/traces")
    with tempfile.TemporaryDirectory() as folder:
        named = commands(Path(folder), given.scale)
        # They take turns, so that a change in the machine's load falls on all.
        turns = [
            [measure(*each, "-o", "json") for each in named.values()] for _ in range(given.runs)
        ]
    best = dict(zip(named, map(min, zip(*turns, strict=True)), strict=True))
    print(f"{'':14}{'CPU s':>7}{'x plan':>8}")
    for name, run in best.items():
        print(f"{name:14}{run.cpu:7.2f}{run.cpu / best['plan'].cpu:8.2f}")
    if not json.loads(best["diff --with"].output)["harm"]:
        sys.exit("Missed: diff found no harm in halving a quota")
    if slow := [name for name, run in best.items() if run.cpu > MOST_TIMES_PLAN * best["plan"].cpu]:
        sys.exit(f"Missed: {', '.join(slow)} in at most {MOST_TIMES_PLAN} times the CPU of plan")


if __name__ == "__main__":
    main()
