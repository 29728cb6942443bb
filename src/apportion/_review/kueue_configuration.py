"""Which jobs Kueue queues, and what it charges for them, before and after."""

from collections.abc import Iterator

from apportion._audit.setup import FleetSetup, QueueSetup, some
from apportion._manifests.kueue.configuration import Configuration
from apportion._manifests.nodes import namespace_labels
from apportion._model.quantities import Amounts
from apportion._review.changes import AccessChange

_MANY = 10**6  # units of a resource, so that rounding hides no change of a factor


def changes(old: FleetSetup, new: FleetSetup) -> Iterator[AccessChange]:
    sides = old.fleet.join.clusters, new.fleet.join.clusters
    for name in sides[0].keys() & sides[1].keys():
        before, after = (side[name].env for side in sides)
        holder = after.configured_by or before.configured_by
        was, now = before.configuration, after.configuration
        if holder and was != now:
            for message, harm in (
                *_of_frameworks(was, now),
                *_of_namespaces(new.queues[name], was, now),
                *_of_charges(was, now),
                *_of_device_classes(was, now),
            ):
                yield AccessChange(holder.subject, "admission", message, harm)


def _of_frameworks(old: Configuration, new: Configuration) -> Iterator[tuple[str, bool]]:
    if new.manages_unlabelled and not old.manages_unlabelled:
        yield "jobs that name no queue are now suspended", True
    if old.frameworks is None or new.frameworks is None:
        return
    was, now = ({*(each.frameworks or ()), *each.external_frameworks} for each in (old, new))
    if was - now:
        yield f"Kueue no longer starts the queued jobs of {some(was - now)}", True
    if now - was:
        message = f"Kueue now manages {some(now - was)}"
        yield message + _unlabelled(new), new.manages_unlabelled


def _unlabelled(configuration: Configuration) -> str:
    return ", and suspends the jobs that name no queue" if configuration.manages_unlabelled else ""


def _of_namespaces(
    setup: QueueSetup, old: Configuration, new: Configuration
) -> Iterator[tuple[str, bool]]:
    was, now = old.managed_namespaces, new.managed_namespaces
    if was == now:
        return
    keys = {each.key for selector in (was, now) for each in selector.requirements}
    queued = {local.namespace for local in setup.local_queues.values()}
    lost, gained = set(), set()
    for name in queued | setup.namespaces.keys():
        labels = setup.namespaces.get(name) or namespace_labels(name, {})
        if name in setup.namespaces or keys <= labels.keys():
            had, has = was.matches(labels), now.matches(labels)
            is_lost, is_gained = had and not has, has and not had
        else:  # its labels are unknown
            is_lost, is_gained = not now.includes(was), False
        if is_lost and name in queued:
            lost.add(name)
        elif is_gained:
            gained.add(name)
    if lost:
        yield f"managedJobsNamespaceSelector may leave out the queued jobs in {some(lost)}", True
    if gained:
        message = f"Kueue now manages the jobs in {some(gained)}"
        yield message + _unlabelled(new), new.manages_unlabelled


def _of_device_classes(old: Configuration, new: Configuration) -> Iterator[tuple[str, bool]]:
    was, now = old.device_classes or {}, new.device_classes or {}
    for name in sorted({*was, *now}):
        before, after = was.get(name), now.get(name)
        if after is None:
            yield f"work that claims devices of {name} is no longer admitted", True
        elif before is None:
            yield f"devices of {name} now count as {after.name}", False
        elif (before.name, before.sources) != (after.name, after.sources):
            yield f"devices of {name} are counted in another way, as {after.name}", True


def _of_charges(old: Configuration, new: Configuration) -> Iterator[tuple[str, bool]]:
    rules = [*old.transformations.items(), *new.transformations.items()]
    for name in {*old.excluded, *new.excluded, *dict(rules)}:
        factors = {rule.multiply_by: 2 for of, rule in rules if of == name and rule.multiply_by}
        was, now = (each.charge(Amounts(factors | {name: _MANY})) for each in (old, new))
        if more := [resource for resource, amount in now.items() if amount > was.get(resource, 0)]:
            yield f"a pod that asks for {name} needs more quota of {some(more)}", True
        elif was != now:
            yield f"a pod that asks for {name} needs less quota", False
