"""The whole `apportion plan -o json` process, beside Kueue's and Karmada's recorded CPU times.

A run counts only if it makes the peer's own decisions, which `expected/` holds.
"""

import argparse
import gzip
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.rig import measure, write_scenario
from harness.conformance import differences

PLACE_ONLY = ("--isolated", "--stages", "place")
# The scenario's module, the options, the peer, its CPU seconds, and our target.
SCENARIOS = {
    "large": ("admit", (), "Kueue ff69552e", 29, 7.2),
    "preempt": ("admit", (), "Kueue ff69552e", 14.5, 3.6),
    "fleet": ("place", PLACE_ONLY, "Karmada f8fdd02d", 19, 4.7),
    "nodes": ("place", PLACE_ONLY, "Karmada f8fdd02d", 28, 7),
}
MOST_MIB = 1024


def disagreements(name, output):
    expected = (Path(__file__).parent / "expected" / f"{name}.json.gz").read_bytes()
    return list(differences(json.loads(gzip.decompress(expected)), json.loads(output)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=SCENARIOS)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    runs = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in given.only or SCENARIOS:
            module, options, *_ = SCENARIOS[name]
            path = write_scenario(Path(folder) / f"{name}.json", module, name)
            runs[name] = measure("plan", path, "-o", "json", *options, runs=given.runs)
    print(f"{'scenario':10}{'CPU s':>7}{'target':>8}{'MiB':>6}{'peer s':>8}{'ratio':>7}  decisions")
    missed = False
    for name, run in runs.items():
        *_, peer, recorded, target = SCENARIOS[name]
        wrong = disagreements(name, run.output)
        verdict = f"{len(wrong)} differ, such as {wrong[0]:.200}" if wrong else f"as {peer}"
        figures = f"{run.cpu:7.2f}{target:8}{run.peak:6}{recorded:8}{recorded / run.cpu:6.1f}x"
        print(f"{name:10}{figures}  {verdict}")
        missed |= bool(wrong) or run.cpu > target or run.peak >= MOST_MIB
    sys.exit(missed)


if __name__ == "__main__":
    main()
