"""What a namespace's ResourceQuotas and LimitRanges let its pods ask for, before and after."""

from collections.abc import Iterator

from apportion._audit.setup import FleetSetup, some
from apportion._manifests import kinds
from apportion._manifests.objects import Object
from apportion._manifests.pods.limit_ranges import LimitRangeSpec
from apportion._manifests.pods.resource_quotas import ResourceQuotas
from apportion._manifests.values import read_amounts
from apportion._model.outcome import scoped
from apportion._model.quantities import format_amount
from apportion._model.resource_quotas import unit_of
from apportion._review.changes import AccessChange

# By namespace, scope and name: the tightest bound. A minimum is kept as a negative maximum.
_Bounds = dict[tuple[str, str, str], int]


def changes(old: FleetSetup, new: FleetSetup) -> Iterator[AccessChange]:
    for cluster in old.given.clusters.keys() & new.given.clusters.keys():
        before, after = (_bounds(side, cluster) for side in (old, new))
        existing = {obj.namespace for obj in old.given.clusters[cluster]} | {
            *old.queues[cluster].namespaces
        }
        changed: dict[tuple[str, bool], list[str]] = {}
        for key in before | after:
            was, now = before.get(key), after.get(key)
            if was != now and key[0] in existing:
                is_tighter = now is not None and (was is None or now < was)
                text = f"{key[1]} {_shown(key[2], now)} {key[2]} (was {_shown(key[2], was)})"
                changed.setdefault((key[0], is_tighter), []).append(text)
        for (namespace, is_tighter), texts in changed.items():
            subject = f"Namespace {scoped(cluster, namespace)}"
            yield AccessChange(subject, "limits", f"may now ask for {some(texts)}", is_tighter)


def _shown(name: str, amount: int | None) -> str:
    return "any" if amount is None else format_amount(unit_of(name), abs(amount))


def _bounds(fleet: FleetSetup, cluster: str) -> _Bounds:
    objects, bounds = fleet.given.clusters[cluster], _Bounds()
    found = [each for obj in objects.of(kinds.LIMIT_RANGE) for each in _of_limit_range(obj)]
    for namespace, quotas in ResourceQuotas(
        objects.of(kinds.RESOURCE_QUOTA), ""
    ).by_namespace.items():
        for quota in quotas:
            scope = f"in all, for {some(map(str, quota.scopes))}," if quota.scopes else "in all"
            found += (((namespace, scope, name), most) for name, most in quota.hard.items())
    for key, amount in found:
        bounds[key] = min(amount, bounds.get(key, amount))
    return bounds


def _of_limit_range(obj: Object) -> Iterator[tuple[tuple[str, str, str], int]]:
    for index, item in enumerate(obj.decode(LimitRangeSpec, "spec").limits):
        for field, given, words, sign in (
            ("max", item.max, "at most", 1),
            ("min", item.min, "at least", -1),
        ):
            for name, amount in read_amounts(obj, f"spec.limits[{index}].{field}", given).items():
                yield (obj.namespace, f"for each {item.type} {words}", name), sign * amount
