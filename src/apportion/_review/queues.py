"""What each queue is guaranteed and can reach, and who may use it, before and after."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from apportion._audit.setup import FlavorResource, FleetSetup, QueueSetup, quotas_in, some
from apportion._manifests import kinds
from apportion._model.quantities import PODS, format_amount
from apportion._model.queues import ClusterQueue, LocalQueue
from apportion._model.selectors import Selector
from apportion._review import hardware, preemption
from apportion._review.changes import AccessChange, QuotaChange

_Changes = Iterator[QuotaChange | AccessChange]
_UNLIMITED = "unlimited"


class _Offer(NamedTuple):
    """What a ClusterQueue can give."""

    spec: ClusterQueue
    closed: str  # why it admits nothing, as words that follow its name
    amounts: dict[FlavorResource, tuple[int, int]]  # guaranteed, and at most

    @property
    def flavors(self) -> list[str]:
        return list(
            dict.fromkeys(flavor for (flavor, _), (_, most) in self.amounts.items() if most)
        )


def changes(old: FleetSetup, new: FleetSetup) -> _Changes:
    for name, before in old.queues.items():
        yield from _Comparison(before, new.queues[name]).changes()


def _offer(setup: QueueSetup, name: str) -> _Offer:
    if name not in setup.hierarchy.queue_specs:
        return _Offer(ClusterQueue(name), "does not exist", {})
    queue = setup.hierarchy.queues[name]
    if queue.inactive:
        return _Offer(queue.spec, queue.inactive[1], {})
    if queue.spec.namespace_selector is None:
        return _Offer(queue.spec, "has no namespaceSelector", {})
    quotas = queue.node.quotas
    amounts = {
        fr: (quota.nominal, quotas[fr].potential_available)
        for fr, quota in quotas_in(queue.spec).items()
    }
    return _Offer(queue.spec, "", amounts)


class _Comparison:
    def __init__(self, old: QueueSetup, new: QueueSetup) -> None:
        self._old, self._new = old, new
        self._users: dict[str, list[LocalQueue]] = defaultdict(list)  # on either side
        for local in (*old.local_queues.values(), *new.local_queues.values()):
            self._users[local.cluster_queue].append(local)
        names = sorted({*old.hierarchy.queue_specs, *new.hierarchy.queue_specs, *self._users})
        self._offers = {name: (_offer(old, name), _offer(new, name)) for name in names}
        self._kept_flavors: dict[str, list[str]] = defaultdict(list)  # the queues that keep each

    def changes(self) -> _Changes:
        for name, (before, after) in self._offers.items():
            yield from self._of_cluster_queue(name, before, after)
        for path in sorted({*self._old.local_queues, *self._new.local_queues}):
            yield from self._of_local_queue(path)
        for flavor, names in self._kept_flavors.items():
            yield from hardware.changes(self._old, self._new, flavor, names)
        active = [
            name for name, offers in self._offers.items() if not any(o.closed for o in offers)
        ]
        yield from preemption.changes(self._old, self._new, active)

    def _of_cluster_queue(self, name: str, before: _Offer, after: _Offer) -> _Changes:
        subject, users = self._new.subject(kinds.CLUSTER_QUEUE, name), self._users[name]
        # If its LocalQueues have all been led elsewhere, each of those is judged by itself.
        successors = [self._new.local_queues.get(f"{q.namespace}/{q.name}") for q in users]
        matters = not users or any(q is None or q.cluster_queue == name for q in successors)
        if after.closed and not before.closed:
            yield AccessChange(subject, "admission", f"admits nothing: it {after.closed}", matters)
        elif before.closed and not after.closed and name in self._old.hierarchy.queue_specs:
            yield AccessChange(subject, "admission", "admits work again")
        namespaces = tuple(sorted({local.namespace for local in users}))
        yield from self._between(subject, namespaces, before, after, matters=matters)
        was, now = before.spec.namespace_selector, after.spec.namespace_selector
        if (
            was
            and now
            and not (before.closed or after.closed)
            and not (now.includes(was) and was.includes(now))
        ):
            message = f"selects {_namespaces(now)}, where it selected {_namespaces(was)}"
            yield AccessChange(
                subject, "namespaces", message, not users and self._narrows(was, now)
            )

    def _narrows(self, was: Selector, now: Selector) -> bool:
        if not self._old.namespaces:
            return not now.includes(was)
        labels = self._new.namespaces
        selected = (name for name, old in self._old.namespaces.items() if was.matches(old))
        return any(name in labels and not now.matches(labels[name]) for name in selected)

    def _of_local_queue(self, path: str) -> _Changes:
        old, new = self._old.local_queues.get(path), self._new.local_queues.get(path)
        subject = self._new.subject(kinds.LOCAL_QUEUE, path)
        was_open = old is not None and not self._obstacle(self._old, old)
        obstacle = self._obstacle(self._new, new) if new else "it does not exist"
        if old is None or not was_open:
            if new and not obstacle:
                message = f"can now submit to ClusterQueue {new.cluster_queue}"
                yield AccessChange(subject, "admission", message)
            return
        before = self._offers[old.cluster_queue][0]
        if new is None or (obstacle := obstacle or self._unsure(old, new)):
            message = f"loses its use of ClusterQueue {old.cluster_queue}: {obstacle}"
            yield AccessChange(subject, "admission", message, not before.closed)
        elif new.cluster_queue != old.cluster_queue:
            after = self._offers[new.cluster_queue][1]
            message = (
                f"leads to ClusterQueue {new.cluster_queue}, where it led to {old.cluster_queue}"
            )
            message += f", and that {after.closed}" if after.closed else ""
            yield AccessChange(
                subject, "admission", message, bool(after.closed) and not before.closed
            )
            yield from self._between(subject, (new.namespace,), before, after, matters=True)

    def _obstacle(self, setup: QueueSetup, local: LocalQueue) -> str:
        """What keeps a LocalQueue from a ClusterQueue that admits work."""
        if local.stop_policy != "None":
            return f"it is stopped ({local.stop_policy})"
        if setup is self._new and local.namespace in self._old.namespaces.keys() - setup.namespaces:
            return f"the Namespace {local.namespace} is deleted"
        spec = setup.hierarchy.queue_specs.get(local.cluster_queue)
        if spec and spec.namespace_selector and setup.selects(spec, local.namespace) is False:
            return f"the queue does not select the namespace {local.namespace}"
        return ""

    def _unsure(self, old: LocalQueue, new: LocalQueue) -> str:
        """Without the Namespace, only a selector that is as wide as before is sure to match."""
        was = self._offers[old.cluster_queue][0].spec.namespace_selector
        spec = self._offers[new.cluster_queue][1].spec
        now = spec.namespace_selector
        if was and now and self._new.selects(spec, new.namespace) is None and not now.includes(was):
            return f"the input does not show that the namespace {new.namespace} has {now}"
        return ""

    def _between(
        self,
        subject: str,
        namespaces: tuple[str, ...],
        before: _Offer,
        after: _Offer,
        *,
        matters: bool,
    ) -> _Changes:
        for fr in before.amounts | after.amounts:
            was, now = (_amounts(each, fr) for each in (before, after))
            if was != now:
                texts = (
                    _UNLIMITED if side is None else format_amount(fr[1], side[column])
                    for column in (0, 1)
                    for side in (was, now)
                )
                is_less = now is not None and (was is None or now[1] < was[1])
                had, has, reached, reaches = texts
                yield QuotaChange(
                    subject, namespaces, *fr, had, has, reached, reaches, matters and is_less
                )
        kept = [flavor for flavor in before.flavors if flavor in after.flavors]
        for flavor in kept:
            self._kept_flavors[flavor].append(after.spec.name)
        yield from _of_checks(subject, before.spec, after.spec, kept)
        yield from hardware.of_flavor_order(
            self._new, subject, before.flavors, after.flavors, after.amounts
        )


def _amounts(offer: _Offer, fr: FlavorResource) -> tuple[int, int] | None:
    """None for no limit: a queue that does not cover `pods` does not count them."""
    is_uncounted = fr[1] == PODS and all(resource != PODS for _, resource in offer.amounts)
    if is_uncounted and fr[0] in offer.flavors:
        return None
    return offer.amounts.get(fr, (0, 0))


def _of_checks(subject: str, old: ClusterQueue, new: ClusterQueue, flavors: list[str]) -> _Changes:
    was, now = (
        {(rule.name, flavor) for rule in spec.checks for flavor in rule.on_flavors or flavors}
        for spec in (old, new)
    )
    for pairs, verb, harm in (now - was, "must now", True), (was - now, "need no longer", False):
        if changed := [(check, flavor) for check, flavor in pairs if flavor in flavors]:
            checks, names = map(some, zip(*changed, strict=True))
            message = f"work on flavor {names} {verb} pass the AdmissionCheck {checks}"
            yield AccessChange(subject, "checks", message, harm)


def _namespaces(selector: Selector) -> str:
    return f"the namespaces with {selector}" if selector.requirements else "every namespace"
