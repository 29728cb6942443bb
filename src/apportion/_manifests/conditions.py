"""Reading the status and conditions of an object that an API server has validated."""

from apportion._files.schema import Raw
from apportion._manifests.objects import Object


def status_of(obj: Object) -> Raw:
    return obj.raw.get("status") or {}


def condition(obj: Object, kind: str) -> Raw:
    """The condition of this type, or an empty mapping."""
    for each in status_of(obj).get("conditions") or ():
        if each.get("type") == kind:
            return each  # type: ignore[no-any-return]
    return {}


def is_condition_true(obj: Object, kind: str) -> bool:
    return condition(obj, kind).get("status") == "True"


def is_same_status(old: Raw, new: Raw) -> bool:
    """Whether two statuses differ only in the order of their conditions."""
    before, after = (
        each | {"conditions": {c.get("type"): c for c in each.get("conditions") or ()}}
        for each in (old, new)
    )
    return before == after
