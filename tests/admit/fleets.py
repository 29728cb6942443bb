"""Random cohort trees and workloads, and plain statements of the quota rules to hold them to."""

from apportion._model.frozen import FrozenMap
from apportion._model.queues import (
    AdmitSettings,
    ClusterQueue,
    Cohort,
    Flavor,
    FlavorQuotas,
    Fungibility,
    Preemption,
    Quota,
    ResourceGroup,
    Topology,
)
from apportion._model.selectors import HOSTNAME
from apportion._model.workloads import TopologyRequest
from tests.admit.builders import GPU, cohort, job, node, pods, queue

FLAVORS = ("plain", "spare", "third")
QUEUES = tuple(f"q{n}" for n in range(5))
COHORTS = tuple(f"c{n}" for n in range(4))


def any_groups(rng, *, limits):
    def quota():
        nominal = rng.randint(0, 8)
        if not limits:
            return Quota(nominal)
        lending = rng.choice([None, None, rng.randint(0, nominal)])
        return Quota(nominal, rng.choice([None, None, rng.randint(0, 6)]), lending)

    resources = (GPU, "disk")
    names = rng.sample(FLAVORS, rng.choice([1, 1, 2, 3])) if rng.random() < 0.6 else FLAVORS[:1]
    flavors = (FlavorQuotas(name, FrozenMap({r: quota() for r in resources})) for name in names)
    return (ResourceGroup(resources, tuple(flavors)),)


def any_cohort(rng, name):
    parent = rng.choice(["", *COHORTS[: COHORTS.index(name)] * 3])
    quota = any_groups(rng, limits=bool(parent)) if rng.random() < 0.3 else ()
    return cohort(name, parent, quota, rng.choice([1, 1, 2, 0]))


def any_queue(rng, name):
    parent = rng.choice(["", *COHORTS * 3])
    reclaim = rng.choice(["Never", "LowerPriority", "Any", "Any"])
    preemption = Preemption(
        rng.choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
        reclaim,
        "Never" if reclaim == "Never" else rng.choice(["Never", "LowerPriority"]),
        rng.choice([None, 1]),
    )
    fungibility = Fungibility(
        rng.choice(["MayStopSearch", "TryNextFlavor"]),
        rng.choice(["MayStopSearch", "TryNextFlavor"]),
        rng.choice([None, None, None, "PreemptionOverBorrowing"]),
    )
    return queue(
        name,
        any_groups(rng, limits=bool(parent)),
        rng.choice([1, 1, 3, 0, 10_000_000]),
        cohort=parent,
        strict=rng.random() < 0.2,
        backfill=rng.random() < 0.1,
        preemption=preemption,
        fungibility=fungibility,
    )


def any_job(rng, key):
    def pod_set(name):
        count = rng.randint(1, 3)
        each = {GPU: rng.randint(1, 3), "disk": rng.randint(0, 2)}
        request = TopologyRequest(rng.choice(["required", "preferred"]), "rack")
        topology = request if rng.random() < 0.1 else None
        return pods(each, count, name, min_count=rng.choice([None, None, 1]), topology=topology)

    pod_sets = [pod_set(name) for name in ("main", "aide")[: rng.choice([1, 1, 1, 2])]]
    limit = rng.choice([None, 5, 50])
    fields = {"priority": rng.randint(0, 3), "created": rng.randint(0, 50), "max_run_time": limit}
    return job(key, rng.choice(QUEUES), *pod_sets, **fields)


def any_settings(rng, *, topology=True):
    values = [AdmitSettings(fair_sharing=rng.random() < 0.5), *map(Flavor, FLAVORS)]
    if topology and rng.random() < 0.25:
        values[1] = Flavor("plain", topology="racks")
        values += [Topology("racks", ("rack", HOSTNAME))]
        values += [node(f"n{n}", rng.randint(2, 8), rack=f"r{n % 2}") for n in range(4)]
    values += [any_cohort(rng, name) for name in COHORTS]
    return values + [any_queue(rng, name) for name in QUEUES]


def any_nodes(rng):
    return {f"n{n}": (FLAVORS[n % 3 if n > 2 else 0], rng.randint(2, 6)) for n in range(7)}


def broken_limits(settings, admissions):
    """Each queue or cohort that uses more than its limits allow, worked out from nothing."""
    specs = [each for each in settings if isinstance(each, ClusterQueue | Cohort)]
    broken = []

    def lent_and_drawn(spec, flavor, resource):
        quotas = (
            f.quotas[resource] for g in spec.resource_groups for f in g.flavors if f.name == flavor
        )
        quota = next(quotas, Quota(0))
        total, used = quota.nominal, 0
        for child in specs:
            if isinstance(spec, Cohort) and parent_of(child) == spec.name:
                lent, drawn = lent_and_drawn(child, flavor, resource)
                total, used = total + lent, used + drawn
        for admission in admissions:
            for given in admission.assignments if admission.cluster_queue == spec.name else ():
                used += given.usage[resource] if given.flavors[resource] == flavor else 0
        limit = quota.borrowing_limit if parent_of(spec) else 0
        if limit is not None and used > total + limit:
            broken.append((spec.name, flavor, resource))
        private = 0 if quota.lending_limit is None else max(total - quota.lending_limit, 0)
        return total - private, max(used - private, 0)

    for root in (spec for spec in specs if not parent_of(spec)):
        for flavor in FLAVORS:
            for resource in (GPU, "disk"):
                lent_and_drawn(root, flavor, resource)
    return broken


def parent_of(spec):
    return spec.parent if isinstance(spec, Cohort) else spec.cohort
