"""Random objects with few names, so that they often own, name and replace each other."""

from tests import builders
from tests.builders import QUEUE_LABEL
from tests.controller.objects import OURS, binding, job, member, pod, queue, workload

NAMES = "abc"
_APIS = {"Job": "batch/v1", "RayJob": "ray.io/v1", "Pod": "v1", "CronJob": "batch/v1"}


def _owner(draw, *kinds):
    """Nothing, or an object of one of two generations."""
    name, kind = draw.choice(NAMES), draw.choice(kinds)
    reference = {"name": name, "uid": f"{kind}-{name}-{draw.randrange(2)}", "controller": True}
    reference |= {"apiVersion": _APIS.get(kind, "apps/v1"), "kind": kind}
    return [reference] if draw.random() < 0.7 else []


def _workload(draw, name):
    made = workload(name, draw.randint(1, 2))
    if draw.random() < 0.6:
        made, _ = builders.running(name, draw.randint(1, 2), queue="team", on="")
        for kind in ("Finished", "Evicted"):
            if draw.random() < 0.2:
                made["status"]["conditions"].append({"type": kind, "status": "True"})
    made["metadata"]["ownerReferences"] = _owner(draw, "Job", "Job", "Job", "RayJob", "Pod")
    return made


def _pod(draw, name):
    made = pod(name + draw.choice(["", "1"]), draw.randint(1, 2))
    made["spec"]["nodeName"] = draw.choice(["", "", *NAMES])
    made["status"] = {"phase": draw.choice(["Pending", "Running", "Running", "Succeeded"])}
    metadata = made["metadata"]
    metadata["ownerReferences"] = _owner(draw, "Job", "Job", "RayJob", "ReplicaSet")
    if draw.random() < 0.3:
        metadata["annotations"] = {"kueue.x-k8s.io/workload": draw.choice(NAMES)}
    elif draw.random() < 0.3:
        metadata["labels"] = {"kueue.x-k8s.io/pod-group-name": draw.choice(NAMES)}
        metadata["labels"] |= draw.choice([{}, {QUEUE_LABEL: "team"}])
        metadata["annotations"] = {"kueue.x-k8s.io/pod-group-total-count": "2"}
    elif draw.random() < 0.3:
        metadata["labels"] = {"app": draw.choice(NAMES)}
    if draw.random() < 0.2:
        metadata["deletionTimestamp"] = builders.time(0)
    return made


def _job(draw, name):
    made = job(name, pods=draw.randint(1, 2), queue=draw.choice(["team", None]))
    made["spec"]["suspend"] = draw.random() < 0.5
    if draw.random() < 0.2:
        made["metadata"]["ownerReferences"] = _owner(draw, "RayJob", "CronJob")
    if draw.random() < 0.2:
        labels = made["metadata"].setdefault("labels", {})
        labels["kueue.x-k8s.io/prebuilt-workload-name"] = draw.choice(NAMES)
    return made


def _deployment(draw, name):
    made = builders.deployment(name, draw.randint(1, 2))
    made["spec"]["template"]["spec"] |= OURS
    if draw.random() < 0.5:
        made["kind"] = "ReplicaSet"
        made["metadata"]["ownerReferences"] = _owner(draw, "Deployment")
    return made


def _setting(draw, name):
    return draw.choice([builders.node(name, draw.randint(1, 4)), *queue(draw.randint(1, 4))])


def _karmadas(draw, name):
    resource = {"apiVersion": "batch/v1", "kind": "Job", "name": draw.choice(NAMES)}
    return draw.choice([binding(name, 1, resource=resource), binding(name, 1), member(name, 2)])


def any_object(draw):
    make = draw.choice([_workload, _job, _pod, _pod, _deployment, _setting, _karmadas])
    made = make(draw, draw.choice(NAMES))
    made["metadata"]["uid"] = f"{made['kind']}-{made['metadata']['name']}-{draw.randrange(2)}"
    return made
