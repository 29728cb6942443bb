"""Work that runs, with its Pods."""

from tests import builders as b


def owned(name, *nodes, gpus=1, cpu=0, kind="ReplicaSet", pod=None, **fields):
    """A ReplicaSet or a Job, and a Pod of it on each of the nodes. `pod` has more of their spec."""
    spec, labels = b.pod_spec(gpus, **pod or {}), {"app": name}
    spec["containers"][0]["resources"]["limits"] |= {"cpu": cpu} if cpu else {}
    body = {"template": {"metadata": {"labels": labels}, "spec": spec}, **fields}
    if kind == "Job":
        body |= {"parallelism": len(nodes), "completions": len(nodes)}
    else:
        body |= {"replicas": len(nodes), "selector": {"matchLabels": labels}}
    owner = b.manifest("batch/v1" if kind == "Job" else "apps/v1", kind, name, spec=body)
    pods = [
        b.pod(f"{name}-{number}", node, labels=labels, ownerReferences=b.owned_by(owner))
        | {"spec": spec | {"nodeName": node}}
        for number, node in enumerate(nodes)
    ]
    return [owner, *pods]
