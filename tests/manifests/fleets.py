"""Reading, planning and writing small fleets."""

import copy

import apportion
from apportion._api.plans import make_plan, plan_options
from apportion._files import unpack
from apportion._manifests import assemble, collect
from apportion._manifests.whatif.overlays import overlay
from apportion._manifests.writing import write_manifests
from apportion._model.work import Work
from tests import builders

WORKLOAD_NOTE = "kueue.x-k8s.io/workload"


def documents(objects):
    return [("", document) for document in unpack(list(objects))]


def read(*objects):
    return assemble(collect(documents(objects)))


def values(fleet, kind):
    return [event.value for event in fleet.events if isinstance(event.value, kind)]


def one(kind, *objects):
    (value,) = values(read(*objects), kind)
    return value


def work_of(*objects):
    return one(Work, *objects)


def warnings(*objects):
    return [str(warning) for warning in read(*objects).warnings]


def plan(*objects, **options):
    return apportion.plan(list(objects), **options).to_dict()


def planned(fleet):
    return make_plan(fleet, plan_options(atomic=False, isolated=False, stages=None, strategy=None))


def what_if(objects, changes=(), without=()):
    fleet_objects = overlay(collect(documents(objects)), documents(changes), without)
    return planned(assemble(fleet_objects)).document()


def written(*objects):
    fleet = read(*objects)
    return write_manifests(fleet, planned(fleet).outcome)


def identity(obj):
    metadata = obj.get("metadata", {})
    cluster = metadata.get("annotations", {}).get(builders.MEMBER)
    return cluster, obj["kind"], metadata.get("namespace", "default"), metadata.get("name")


def applied(objects, changes):
    """The objects, with each change in place of the one that it names."""
    return list({identity(each): each for each in (*objects, *changes)}.values())


def edited(obj, path, value):
    """A copy with the value at a dotted path. `~` stands for a dot within a key."""
    result = place = copy.deepcopy(obj)
    *parents, last = (int(s) if s.isdigit() else s.replace("~", ".") for s in path.split("."))
    for step in parents:
        place = place[step] if isinstance(step, int) else place.setdefault(step, {})
    place[last] = value
    return result


def annotated(obj, **annotations):
    """A copy with `apportion.dev/` annotations."""
    given = {f"apportion.dev/{key.replace('_', '-')}": text for key, text in annotations.items()}
    return edited(obj, "metadata.annotations", obj["metadata"].get("annotations", {}) | given)


def container(requests=None, limits=None, **fields):
    return {"name": "c", "resources": {"requests": requests, "limits": limits}, **fields}


def job_with(**spec):
    """A queued Job with this pod spec."""
    return edited(builders.job("j", queue="q"), "spec.template.spec", spec)


def replica(owner, name, on, gpus=1, **metadata):
    return builders.pod(name, on, gpus, ownerReferences=builders.owned_by(owner), **metadata)


def running_deployment(name, *nodes, queue=None):
    """A Deployment, its ReplicaSet, and a Pod on each node."""
    top = builders.deployment(name, len(nodes), queue=queue)
    metadata = {"ownerReferences": builders.owned_by(top)}
    replica_set = builders.manifest(
        "apps/v1", "ReplicaSet", f"{name}-5d", metadata=metadata, spec=top["spec"]
    )
    pods = [
        replica(replica_set, f"{name}-5d-{index}", node, labels={"app": name})
        for index, node in enumerate(nodes)
    ]
    return [top, replica_set, *pods]


def running_job(name, gpus, *, queue, on):
    """A started Job, its admitted Workload and its Pod."""
    top = edited(builders.job(name, gpus, queue=queue), "spec.suspend", False)
    workload, _ = builders.running(f"job-{name}-1a2b3", gpus, queue=queue, on=on)
    workload["metadata"]["ownerReferences"] = builders.owned_by(top)
    return [top, workload, replica(top, f"{name}-x", on, gpus)]


def conditions(**truths):
    return {"conditions": [{"type": kind, "status": str(truth)} for kind, truth in truths.items()]}
