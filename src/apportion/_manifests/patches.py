"""Changes to raw objects, which are shared and so are never changed in place."""

from typing import Any, NamedTuple

from apportion._files.schema import Raw
from apportion._manifests.objects import steps_of


class Patch(NamedTuple):
    """A JSON merge patch."""

    changes: Raw
    subresource: str = ""


def merge_patch(old: Raw, new: Raw) -> Raw:
    """The JSON merge patch that turns one mapping into another."""
    changes: Raw = dict.fromkeys(old.keys() - new.keys())
    for name, value in new.items():
        before = old.get(name)
        if before != value:
            nested = isinstance(before, dict) and isinstance(value, dict)
            changes[name] = merge_patch(old[name], value) if nested else value
    return changes


def overlaid(base: Any, patch: Any) -> Any:
    """A strategic merge into a pod template: mappings merge, and so do lists of named items."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {name: overlaid(base.get(name), value) for name, value in patch.items()}
    if isinstance(base, list) and isinstance(patch, list) and all(map(_is_named, base + patch)):
        by_name = ({each["name"]: each for each in items} for items in (base, patch))
        return list(overlaid(*by_name).values())
    return base if patch is None else patch


def _is_named(item: object) -> bool:
    return isinstance(item, dict) and isinstance(item.get("name"), str)


def with_value(raw: Raw, field: str, value: object) -> Raw:
    """A copy with a value at a path such as `spec.jobs[0].template`."""
    *parents, (last, _) = steps_of(field)
    copy = dict(raw)
    inner: Any = copy
    for step, _ in parents:
        inner[step] = (inner[step] if isinstance(step, int) else inner.get(step) or {}).copy()
        inner = inner[step]
    inner[last] = value
    return copy
