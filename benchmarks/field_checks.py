"""The share of a plan's CPU time that goes to checking fields, undecided work and verdicts.

Each is timed inside one run, so the machine's load falls on the part and the whole alike.
"""

import argparse
import gc
import sys
import tempfile
from pathlib import Path
from time import process_time

from apportion._api import plans
from apportion._api.inputs import Edits, read_fleet
from apportion._manifests import fleet
from apportion._report.document import to_json
from benchmarks.rig import write_scenario

PLACE_ONLY = {"isolated": True, "stages": "place"}
SCENARIOS = {
    "large": (("admit", "large"), {}),
    "preempt": (("admit", "preempt"), {}),
    "fleet": (("place", "fleet"), PLACE_ONLY),
    "openb": (("openb",), {}),
}
PARTS = ((fleet, "check_fleet"), (plans, "find_undecided"), (plans, "compare_verdicts"))
MOST_FOR_FIELDS = 0.02  # less than two runs of one plan differ by


def timed(module, name, seconds):
    function = getattr(module, name)

    def run(*arguments):
        start = process_time()
        result = function(*arguments)
        result = list(result) if hasattr(result, "__next__") else result
        seconds[name] += process_time() - start
        return result

    setattr(module, name, run)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=SCENARIOS)
    given, seconds, missed = parser.parse_args(), {}, False
    for module, name in PARTS:
        timed(module, name, seconds)
    print(f"{'scenario':10}{'CPU s':>7}" + "".join(f"{name:>18}" for _, name in PARTS))
    gc.disable()  # as the command does while it reads
    for name in given.only or SCENARIOS:
        scenario, how = SCENARIOS[name]
        usual = {"atomic": False, "isolated": False, "stages": None, "strategy": None}
        with tempfile.TemporaryDirectory() as folder:
            path = write_scenario(Path(folder) / "input.json", *scenario)
            seconds.update({part: 0 for _, part in PARTS})
            start = process_time()
            planned = plans.make_plan(read_fleet([path], (), Edits()), plans.plan_options(**usual | how))
            to_json(planned.document())
            whole = process_time() - start
        print(f"{name:10}{whole:7.2f}" + "".join(f"{each / whole:18.1%}" for each in seconds.values()))
        missed |= seconds["check_fleet"] > MOST_FOR_FIELDS * whole or bool(planned.outcome.undecided)
        del planned
        gc.collect()
    sys.exit(missed)


if __name__ == "__main__":
    main()
