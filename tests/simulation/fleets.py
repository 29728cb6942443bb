"""Small inputs for simulations, and ways to read their results."""

from tests import builders

PREEMPTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}


def lasting(seconds, obj):
    obj["metadata"].setdefault("annotations", {})["apportion.dev/run-time"] = str(seconds)
    return obj


def job(name, gpus, at, seconds, *, queue="main", **rest):
    return lasting(seconds, builders.job(name, gpus, at=at, queue=queue, **rest))


def quota(gpus, **spec):
    return [builders.flavor(), *builders.queue("main", gpus, **spec)]


def table(*rows, header="name,arrival,run_time,gpu"):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def spans(run):
    """When each piece of work first started, and when it ended."""
    return {name: (work["started"], work["ended"]) for name, work in run["work"].items()}


def use(run, of, resource=builders.GPU):
    return next(u for u in run["utilisation"] if (u["of"], u["resource"]) == (of, resource))
