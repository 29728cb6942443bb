"""Random small fleets with preemption, and random changes to them.

A fleet's name is part of that of each flavor, cohort, queue and namespace, so many share a cluster.
"""

import copy
import random
from typing import ClassVar

KUEUE = "kueue.x-k8s.io"
PRIORITIES = {"low": 10, "medium": 20, "high": 30, "urgent": 40}
_GPU = "nvidia.com/gpu"
_GATED_BY = f"{KUEUE}/admission-gated-by"
_TIERS = ("owned", "rented")


def _object(version, kind, name, namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def priority_classes():
    return [
        _object(f"{KUEUE}/v1beta2", "WorkloadPriorityClass", name, value=value)
        for name, value in PRIORITIES.items()
    ]


class RandomFleet:
    """Two to four ClusterQueues in a cohort tree, on one or two flavors."""

    SETTINGS: ClassVar = {}  # of Kueue's Configuration

    def __init__(self, name, seed):
        self.name = name
        rng = self._rng = random.Random(seed)
        self._tiers = _TIERS[: rng.choice((1, 2, 2))]
        self._is_nested = rng.random() < 0.3
        self._queues = [self._queue(letter) for letter in "abcd"[: rng.randint(2, 4)]]
        self._jobs = {}  # as their authors wrote them, by name

    def setup(self):
        """Everything but its work, in an order in which it can be created."""
        version = f"{KUEUE}/v1beta2"
        for tier in self._tiers:
            spec = {"nodeLabels": {"tier": tier}}
            yield _object(version, "ResourceFlavor", f"{self.name}-{tier}", spec=spec)
        if self._is_nested:
            yield _object(version, "Cohort", f"{self.name}-inner", spec={"parentName": self.name})
        for queue in self._queues:
            name = queue["metadata"]["name"]
            yield _object("v1", "Namespace", name)
            yield queue
            yield _object(version, "LocalQueue", "main", name, spec={"clusterQueue": name})

    def first_jobs(self):
        """About as much work as there is quota for, and sometimes more."""
        count = len(self._queues) * (1 + len(self._tiers)) + self._rng.randint(0, 2)
        return [self._job(list(PRIORITIES)[:3]) for _ in range(count)]

    def change(self, existing):
        """A description and a manifest. `existing` names the jobs that the cluster still has."""
        rng, jobs = self._rng, [job for name, job in self._jobs.items() if name in existing]
        changes = self._kinds_of_change()
        while True:
            (make,) = rng.choices(list(changes), list(changes.values()))
            if made := make(jobs):
                return make.__name__.strip("_").replace("_", " "), copy.deepcopy(made)

    def _kinds_of_change(self):
        """Each with its weight."""
        changes = {self._submit: 11, self._set_quota: 2, self._set_policy: 2}
        return changes | {self._scale_up: 2, self._set_priority: 1, self._delete: 2}

    def _submit(self, _):
        return self._job(["low", "medium", "high", "high", "urgent", "urgent"])

    def _set_quota(self, _):
        queue = self._rng.choice(self._queues)
        quota = self._rng.choice(queue["spec"]["resourceGroups"][0]["flavors"])["resources"][0]
        old, least = quota["nominalQuota"], quota.get("lendingLimit", 0)
        quota["nominalQuota"] = max(old + self._rng.choice((-4, -2, 2, 4)), least)
        return queue if quota["nominalQuota"] != old else None

    def _set_policy(self, _):
        queue = self._rng.choice(self._queues)
        new = queue["spec"] | self._policy()
        is_new, queue["spec"] = new != queue["spec"], new
        return queue if is_new else None

    def _scale_up(self, jobs):
        if job := self._one_of(jobs, "Deployment"):
            job["spec"]["replicas"] += self._rng.randint(1, 2)
        return job

    def _set_priority(self, jobs):
        if job := self._one_of(jobs, "Job"):
            labels, label = job["metadata"]["labels"], f"{KUEUE}/priority-class"
            labels[label] = self._rng.choice([each for each in PRIORITIES if each != labels[label]])
        return job

    def _delete(self, jobs):
        if job := self._one_of(jobs, "Job", "JobSet", "Pod", "Deployment"):
            name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
            return _object(job["apiVersion"], job["kind"], name, namespace) | {"$patch": "delete"}
        return None

    def _one_of(self, jobs, *kinds):
        found = [job for job in jobs if job["kind"] in kinds]
        return self._rng.choice(found) if found else None

    def _queue(self, letter):
        rng, flavors = self._rng, []
        for tier in self._tiers:
            gpus = {"name": _GPU, "nominalQuota": rng.choice((2, 2, 4, 4, 6))}
            if rng.random() < 0.2:
                gpus["borrowingLimit"] = rng.choice((2, 4, 6))
            if rng.random() < 0.1:
                gpus["lendingLimit"] = 2
            cpus = {"name": "cpu", "nominalQuota": rng.choice((12, 24))}
            flavors.append({"name": f"{self.name}-{tier}", "resources": [gpus, cpus]})
        spec = {
            "cohortName": f"{self.name}-inner" if self._is_nested and letter < "c" else self.name,
            "namespaceSelector": {},
            "queueingStrategy": "StrictFIFO" if rng.random() < 0.15 else "BestEffortFIFO",
            "resourceGroups": [{"coveredResources": [_GPU, "cpu"], "flavors": flavors}],
        }
        name = f"{self.name}-{letter}"
        return _object(f"{KUEUE}/v1beta2", "ClusterQueue", name, spec=spec | self._policy())

    def _policy(self):
        choice = self._rng.choice
        reclaim = choice(("Any", "Any", "LowerPriority", "LowerPriority", "Never"))
        borrowing = "Never" if reclaim == "Never" else choice(("Never", "Never", "LowerPriority"))
        within = choice(("LowerPriority",) * 3 + ("LowerOrNewerEqualPriority", "Never"))
        return {
            "preemption": {
                "withinClusterQueue": within,
                "reclaimWithinCohort": reclaim,
                "borrowWithinCohort": {"policy": borrowing},
            },
            "flavorFungibility": {
                "whenCanBorrow": choice(("MayStopSearch", "MayStopSearch", "TryNextFlavor")),
                "whenCanPreempt": choice(("TryNextFlavor", "TryNextFlavor", "MayStopSearch")),
            },
            "fairSharing": {"weight": choice((1, 1, 2, 3))},
        }

    def _job(self, priorities):
        rng, name = self._rng, f"w{len(self._jobs)}"
        tier = rng.choice(self._tiers) if rng.random() < 0.25 else None
        kind = rng.choice(("Job", "Job", "JobSet", "Pod", "Deployment"))
        if kind == "Job":
            version, spec = "batch/v1", self._job_spec(rng.randint(1, 3), tier)
        elif kind == "JobSet":
            roles = [
                {"name": role, "replicas": 1, "template": {"spec": self._job_spec(count, tier)}}
                for role, count in (("driver", 1), ("workers", rng.randint(1, 2)))
            ]
            version, spec = "jobset.x-k8s.io/v1alpha2", {"replicatedJobs": roles}
        elif kind == "Pod":
            version, spec = "v1", self._pod_spec((1, 2, 4), tier)
        else:
            labels = {"app": name}
            template = {"metadata": {"labels": labels}, "spec": self._pod_spec((1, 2), tier)}
            spec = {"replicas": rng.randint(1, 3), "selector": {"matchLabels": labels}}
            version, spec = "apps/v1", spec | {"template": template}
        namespace = rng.choice(self._queues)["metadata"]["name"]
        job = self._jobs[name] = _object(version, kind, name, namespace, spec=spec)
        job["metadata"]["labels"] = {
            f"{KUEUE}/queue-name": "main",
            f"{KUEUE}/priority-class": rng.choice(priorities),
        }
        return job

    def _job_spec(self, pods, tier):
        spec = self._pod_spec((1, 2), tier) | {"restartPolicy": "Never"}
        return {"parallelism": pods, "completions": pods, "template": {"spec": spec}}

    def _pod_spec(self, gpus, tier):
        limits = {_GPU: str(self._rng.choice(gpus)), "cpu": str(self._rng.choice((1, 2, 4)))}
        spec = {"containers": [{"name": "main", "image": "app:1", "resources": {"limits": limits}}]}
        return spec | ({"nodeSelector": {"tier": tier}} if tier else {})


class ElasticFleet(RandomFleet):
    """Its work is elastic, gated or boosted, and may ask for memory, which no queue covers."""

    SETTINGS: ClassVar = {
        "resources": {"quotaCheckStrategy": "IgnoreUndeclared"},
        "featureGates": {"MultiKueueOrchestratedPreemption": True, "PriorityBoost": True},
    }

    def _kinds_of_change(self):
        return {self._submit: 6, self._resize: 10, self._lift_gate: 2, self._delete: 1}

    def _resize(self, jobs):
        if job := self._one_of(jobs, "Job"):
            step = self._rng.choice((-1, 1, 1, 2, 3)) if job["spec"]["parallelism"] > 1 else 2
            job["spec"]["parallelism"] += step
        return job

    def _lift_gate(self, jobs):
        gated = [job for job in jobs if job["metadata"]["annotations"].get(_GATED_BY)]
        if job := self._one_of(gated, "Job"):
            job["metadata"]["annotations"][_GATED_BY] = ""
        return job

    def _job(self, priorities):
        rng, name = self._rng, f"w{len(self._jobs)}"
        spec = self._job_spec(rng.randint(1, 2), None) | {"completions": 100}
        if rng.random() < 0.4:
            spec["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"] = "1Gi"
        namespace, priority = rng.choice(self._queues)["metadata"]["name"], rng.choice(priorities)
        if rng.random() < 0.7:
            job = _object("batch/v1", "Job", name, namespace, spec=spec)
            labels = {f"{KUEUE}/queue-name": "main", f"{KUEUE}/priority-class": priority}
            annotations = {f"{KUEUE}/elastic-job": "true"}
            if rng.random() < 0.15:
                annotations[_GATED_BY] = "example.com/review"
        else:
            pod_set = {"name": "main", "count": spec["parallelism"], "template": spec["template"]}
            spec = {"queueName": "main", "priority": PRIORITIES[priority], "podSets": [pod_set]}
            if rng.random() < 0.6:
                spec["preemptionGates"] = [{"name": "example.com/turn"}]
            # Nothing would stop a victim without a job, so these are above every preemptor.
            job = _object(f"{KUEUE}/v1beta2", "Workload", f"workload-{name}", namespace, spec=spec)
            labels, annotations = {}, {f"{KUEUE}/priority-boost": str(50 - PRIORITIES[priority])}
        job["metadata"] |= {"labels": labels, "annotations": annotations}
        self._jobs[name] = job
        return job

    def _policy(self):
        policy, preemption = super()._policy(), {"withinClusterQueue": "LowerPriority"}
        preemption["reclaimWithinCohort"] = self._rng.choice(("LowerPriority", "Never"))
        return policy | {"preemption": preemption}
