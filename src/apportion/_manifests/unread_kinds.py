"""Warnings about objects that may not be read as their author meant."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import lru_cache
from unicodedata import normalize

from apportion._files.schema import fingerprint
from apportion._manifests.fleet_objects import KNOWN_KINDS
from apportion._manifests.kueue import names
from apportion._manifests.objects import GroupKind, Object
from apportion._model.errors import InputWarning

_LABEL_AS_KEY = f'"{names.QUEUE}":'.encode()
_DEEPEST = 12


def warnings_for_unread(obj: Object, *, may_queue: bool) -> Iterator[InputWarning]:
    if field := _queue_label(obj):
        message = f"{obj.kind} is not a job kind that is modelled, so it is skipped"
        # Once it has been applied, its Workloads and Pods show what it takes.
        if may_queue and not (obj.meta.uid or obj.raw.get("status") or "Template" in obj.kind):
            yield obj.undecided(field, message, cause="unknown-size")
        else:
            yield obj.warning(field, message)
    if meant := _likely_kind(obj.group_kind):
        group, kind = meant
        field = "apiVersion" if kind == obj.kind else "kind"
        yield obj.warning(field, f"skipped; did you mean {kind} of {group or 'the core group'}?")


def unrendered(objects: Iterable[Object]) -> Iterator[InputWarning]:
    """A template's braces inside a name are valid YAML, so nothing else notices them."""
    for obj in objects:
        if "{{" in obj.name or "{{" in obj.namespace:
            field = "metadata.name" if "{{" in obj.name else "metadata.namespace"
            yield obj.warning(field, "read as text; if this is a Helm template, render it first")


def _queue_label(obj: Object) -> str | None:
    if names.QUEUE in obj.meta.labels:
        # Kubernetes copies a job's labels to objects that have no pods of their own.
        return None if obj.meta.owner_references else f"metadata.labels.{names.QUEUE}"
    is_custom = "." in obj.group and not obj.group.endswith((".k8s.io", ".karmada.io"))
    spec = obj.raw.get("spec")
    if (is_custom or obj.kind == "DaemonSet") and _LABEL_AS_KEY in fingerprint(spec):
        return next(_labels_in(spec, "spec", _DEEPEST), None)
    return None


def _labels_in(value: object, field: str, depth: int) -> Iterator[str]:
    if depth and isinstance(value, dict):
        if names.QUEUE in value and field.lower().endswith(".labels"):
            yield f"{field}.{names.QUEUE}"
        for name in sorted(value):
            yield from _labels_in(value[name], f"{field}.{name}", depth - 1)
    elif depth and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _labels_in(item, f"{field}[{index}]", depth - 1)


@lru_cache(maxsize=1 << 10)
def _likely_kind(given: GroupKind) -> GroupKind | None:
    """A kind that is read, if this one is a slip of the pen away from it."""
    group, kind = (normalize("NFKC", each).strip().lower() for each in given)
    for known in sorted(KNOWN_KINDS):
        if known[1].lower() == kind:
            if group in ("", "extensions") or _is_near(group, known[0]):
                return known
        elif known[0] == group and _is_near(kind, known[1]):
            return known
    return None


def _is_near(word: str, known: str) -> bool:
    return bool(get_close_matches(word.lower()[:253], [known.lower()], cutoff=0.9))
