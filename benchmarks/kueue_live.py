"""Plans of random changes, beside what a real Kueue then does. `$APPORTION_KUEUE` is its binary.

For each change: dump the fleet, plan the dump with the change, apply the change, and compare once
Kueue has settled. They match if every job has the same Workloads waiting, and the same admitted on
the same flavors, or if both loop. Half of the fleets have fair sharing. A change that does not
match is replayed on copies of its dump. It is a race if Kueue then does what the plan said.

With `--elastic` the work is elastic Jobs that are resized and gated, and Workloads with preemption
gates and a priority boost, under `quotaCheckStrategy: IgnoreUndeclared`.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import SkipTest

from msgspec import Struct, to_builtins

from apportion._api.inputs import Edits, read_fleet
from apportion._api.plans import make_plan, plan_options
from apportion._report.settled import as_settled
from benchmarks.kueue_rig import WAITS, Cluster, fleet_of, observed, placement
from benchmarks.scenarios.changes import ElasticFleet, RandomFleet
from harness.control_plane import ControlPlane
from harness.kueue import kueue_binary

LEAST_SHARE = 0.97
MODES = (False, True)  # without and with fair sharing, each on its own cluster
LOOPS = {"the fleet": ["a loop"]}
_CHANGES_PER_FLEET = 10
_COPIES = 8  # in one round of replays
_PAUSE = 0.3  # without it, a small machine is slower to stop a victim than any cluster


class Trial(Struct):
    """One change to one fleet, and what Kueue did."""

    name: str
    fair_sharing: bool
    what: str
    dump: list
    change: dict
    outcome: dict = {}
    evicted: dict = {}  # how often each job lost quota on the way
    replays: list = []  # further outcomes
    settings: dict = {}  # of Kueue's Configuration

    def plan(self):
        fleet = read_fleet(self.dump, (), Edits([self.change]))
        options = plan_options(atomic=False, isolated=False, stages=None, strategy=None)
        return make_plan(fleet, options).document()


def predicted(document):
    """A plan document's main sections, in the form of `observed`."""
    if document.get("loops"):
        return LOOPS
    states = defaultdict(list)
    replaced = {entry.get("replaces") for entry in document["workloads"].values()}
    for key, entry in document["workloads"].items():
        if key in replaced and "podSets" not in entry:
            continue  # Kueue finishes a workload slice that is evicted
        pod_sets = [(n, s["count"], s["flavors"]) for n, s in entry.get("podSets", {}).items()]
        if not entry.get("deleted"):
            job = entry.get("work", key).rpartition("/")[2].removeprefix("workload-")
            states[job].append(placement(pod_sets) or WAITS)
    return {job: sorted(each) for job, each in sorted(states.items())}


@contextmanager
def new_cluster(fair_sharing, settings):
    with tempfile.TemporaryDirectory() as folder, ControlPlane(folder) as plane:
        yield Cluster(plane, fair_sharing=fair_sharing, settings=settings)


def run_trials(count, seed, fair_sharing, kind):
    """A fleet that loops takes no more changes, and new fleets make up the count."""
    made, fleets, serial = 0, {}, 0
    with new_cluster(fair_sharing, kind.SETTINGS) as cluster:
        cluster.start()
        while made < count:
            fleets = {name: each for name, each in fleets.items() if name not in cluster.looping}
            if not fleets:
                for _ in range(-(-(count - made) // _CHANGES_PER_FLEET)):
                    name = f"fleet{(serial := serial + 1):04}"
                    fleets[name] = kind(name, f"{seed}/{fair_sharing}/{serial}")
                dumps = _build(cluster, fleets.values())
                continue
            trials = {}
            for name, fleet in list(fleets.items())[: count - made]:
                what, change = fleet.change(observed(dumps[name]))
                title = f"{seed}-{'fair' if fair_sharing else 'classical'}-{made + len(trials)}"
                trials[name] = Trial(title, fair_sharing, what, dumps[name], change)
                trials[name].settings = kind.SETTINGS
                cluster.apply(change)
                cluster.pause(_PAUSE)
            dumps = cluster.settle()
            for name, trial in trials.items():
                trial.outcome = LOOPS if name in cluster.looping else observed(dumps[name])
                trial.evicted = dict(cluster.evictions[name])
                yield trial
            made += len(trials)


def _build(cluster, fleets):
    for manifest in (each for fleet in fleets for each in fleet.setup()):
        cluster.apply(manifest)
    jobs = [(turn, job) for fleet in fleets for turn, job in enumerate(fleet.first_jobs())]
    for _, job in sorted(jobs, key=lambda each: each[0]):
        cluster.apply(job)
    return cluster.settle()


def replay(trials, copies, rng):
    """Apply each change again to copies of its dump, on a cluster that is more or less busy."""
    named = {f"fleet{n + 1:04}": trial for n, trial in enumerate(trials * copies)}
    with new_cluster(trials[0].fair_sharing, trials[0].settings) as cluster:
        for name, trial in named.items():
            cluster.restore(trial.dump, name)
        cluster.start()
        dumps = cluster.settle()
        # A Kueue that starts tries every Workload, and so may have changed a copy already.
        same = [name for name, t in named.items() if observed(dumps[name]) == observed(t.dump)]
        for name in same:
            change = json.dumps(named[name].change).replace(fleet_of(named[name].change), name)
            cluster.apply(json.loads(change))
            cluster.pause(rng.choice((0, 0, _PAUSE, 4 * _PAUSE)))
        dumps = cluster.settle()
        for name in same:
            named[name].replays.append(LOOPS if name in cluster.looping else observed(dumps[name]))


def describe(trial, expected):
    print(f"{trial.name}, {trial.what} {trial.change['kind']} {trial.change['metadata']['name']}:")
    jobs = LOOPS if LOOPS in (expected, trial.outcome) else expected | trial.outcome
    for job in sorted(jobs):
        if (ours := expected.get(job)) != (theirs := trial.outcome.get(job)):
            print(f"  {job}: planned {ours}, but Kueue has {theirs}")
    if trial.replays:
        print(f"  {trial.replays.count(expected)} of {len(trial.replays)} replays went as planned")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--elastic", action="store_true")
    parser.add_argument("--rounds", type=int, default=10, help="the most rounds of replays")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="write each trial there")
    parser.add_argument("--kept", type=Path, nargs="+", metavar="FILE", help="use these trials")
    given = parser.parse_args()
    try:
        kueue_binary()
    except SkipTest as why:
        sys.exit(f"error: {why}")

    os.environ.setdefault("GOGC", "400")  # the servers trade memory for CPU

    def keep(trial):
        if given.keep:
            given.keep.mkdir(parents=True, exist_ok=True)
            (given.keep / f"{trial.name}.json").write_text(json.dumps(to_builtins(trial)))
        return trial

    started = time.monotonic()
    trials = [Trial(**json.loads(path.read_text())) for path in given.kept or ()]
    if not trials:
        kind = ElasticFleet if given.elastic else RandomFleet
        halves = [run_trials((given.changes + fair) // 2, given.seed, fair, kind) for fair in MODES]
        with ThreadPoolExecutor() as pool:
            for half in pool.map(lambda each: list(map(keep, each)), halves):
                trials += half
    documents = {trial.name: trial.plan() for trial in trials}
    plans = {name: predicted(as_settled(document)) for name, document in documents.items()}
    groups = {
        "all": trials,
        "classical preemption": [each for each in trials if not each.fair_sharing],
        "fair sharing": [each for each in trials if each.fair_sharing],
        "with an eviction": [each for each in trials if each.evicted],
        "with a loop": [each for each in trials if each.outcome == LOOPS],
    }
    print(f"{'':22}{'changes':>8}{'match':>7}{'if no victim queued again':>27}")
    for title, group in groups.items():
        settled = sum(plans[each.name] == each.outcome for each in group)
        first = sum(predicted(documents[each.name]) == each.outcome for each in group)
        print(f"{title:22}{len(group):8}{settled:7}{first:27}")
    print(f"{dict(Counter(each.what for each in trials))}, in {time.monotonic() - started:.0f} s")

    missed = [each for each in trials if plans[each.name] != each.outcome]
    rng = random.Random(given.seed)
    for _ in range(given.rounds):
        for fair in MODES:
            unproven = [each for each in missed if plans[each.name] not in each.replays]
            if batch := [each for each in unproven if each.fair_sharing == fair]:
                replay(batch, max(_COPIES // len(batch), 1), rng)
                list(map(keep, batch))
    for trial in missed:
        describe(trial, plans[trial.name])
    faults = [each.name for each in missed if plans[each.name] not in each.replays]
    print(f"{len(missed) - len(faults)} of the {len(missed)} that do not match are races")
    if faults or len(missed) > (1 - LEAST_SHARE) * len(trials):
        sys.exit(f"Missed: at least {LEAST_SHARE:.0%} match, and the rest are races")


if __name__ == "__main__":
    main()
