"""Jobs of mixed kinds that keep coming and ending, and the checks that hold all the while."""

import itertools
import random
import threading
import time
from collections import Counter
from contextlib import suppress

from harness.control_plane import RequestFailed
from tests.builders import GPU
from tests.controller.cluster import holds, name_of
from tests.controller.kinds.jobs import KINDS, OF, SERVING, K, job
from tests.controller.kinds.operators import is_leaving

# When one of these is deleted, Kueue too frees its quota before its Pods have been told.
_LEFT_OUT = ("RayCluster", "RayService")
_RUN_SECONDS = 2
_KEPT_SECONDS = 3


class Churn:
    """Keeps `at_once` jobs in some queues. Each runs briefly, and then ends or is deleted."""

    def __init__(self, operators, queues, at_once):
        self.ended = Counter()  # by kind
        self._operators, self._queues, self._at_once = operators, queues, at_once
        self._random = random.Random(0)
        self._kinds = itertools.cycle(each for each in KINDS if each not in _LEFT_OUT)
        self._numbers = itertools.count()
        self._jobs, self._ends, self._deletions, self._uncreated = {}, {}, {}, []
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def drain(self):
        self._at_once = 0

    def unfinished(self):
        return sorted(self._jobs)

    def _run(self):
        while not self._stopped.wait(0.1):
            with suppress(RequestFailed):  # as a client would, while a webhook comes or goes
                self._step(time.monotonic())

    def _step(self, now):
        operators = self._operators
        if len(self._jobs) < self._at_once:
            kind = next(self._kinds)
            name = f"{kind.lower()}-{next(self._numbers)}"
            self._jobs[name] = kind, job(kind, name, self._random.choice(self._queues))
            self._uncreated += self._jobs[name][1]
        while self._uncreated:
            operators.create(self._uncreated[0])
            del self._uncreated[0]
        for name, (kind, objects) in list(self._jobs.items()):
            if len(operators.running(name)) == (1 if kind == "Pod" else 2):
                self._ends.setdefault(name, now + _RUN_SECONDS)
            if now > self._ends.get(name, now):
                operators.leaving.add(name)
                if kind not in SERVING:
                    operators.ending.add(name)
                self._deletions[name] = now + _KEPT_SECONDS * (kind not in SERVING), objects
                self.ended[self._jobs.pop(name)[0]] += 1
        for name, (due, objects) in list(self._deletions.items()):
            if now >= due and not (name in operators.ending and operators.running(name)):
                del self._deletions[name]
                for each in objects:
                    operators.delete(each["kind"], name_of(each))


class Referee:
    """Sees every version of every Pod and Workload. Each check needs only one kind's order."""

    def __init__(self, operators, queues):
        self.restarted = set()  # Pods that were stopped, though their jobs were to go on
        self.evicted = set()
        self.escaped = set()  # Pods that could be scheduled, but had not been admitted
        self.started = set()
        self.most_reserved = self.most_in_use = 0  # GPUs, in `queues`
        self._operators, self._queues = operators, queues
        operators.observers.append(self._observe)

    def _observe(self, kind, event, obj):
        if kind == "Pod" and not obj["spec"].get("schedulingGates"):
            self._observe_pod(event, obj)
        elif kind == "Workload":
            if holds(obj, "Evicted"):
                self.evicted.add(name_of(obj))
            reserved = sum(map(self._reserved, self._operators.all("Workload")))
            self.most_reserved = max(self.most_reserved, reserved)

    def _observe_pod(self, event, pod):
        metadata, operators = pod["metadata"], self._operators
        self.started.add(metadata["uid"])
        if f"{K}workload" not in metadata.get("annotations", ()):
            self.escaped.add(name_of(pod))
        is_stopped = event == "DELETED" or "deletionTimestamp" in metadata
        if is_stopped and operators.leaving.isdisjoint((metadata["labels"][OF], metadata["uid"])):
            self.restarted.add(name_of(pod))
        self.most_in_use = max(self.most_in_use, sum(map(self._is_in_use, operators.all("Pod"))))

    def _is_in_use(self, pod):
        is_ours = pod["metadata"]["labels"].get(f"{K}cluster-queue-name") in self._queues
        return is_ours and not (is_leaving(pod) or pod["spec"].get("schedulingGates"))

    def _reserved(self, workload):
        status = workload.get("status", {})
        admission = status.get("admission", {})
        if admission.get("clusterQueue") not in self._queues or holds(workload, "Finished"):
            return 0
        usage = (each["resourceUsage"].get(GPU, 0) for each in admission["podSetAssignments"])
        return sum(map(int, usage)) - sum(
            each["count"] for each in status.get("reclaimablePods", ())
        )
