"""Findings in labels, annotations and conditions."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Literal

from apportion._manifests.fields.entries import NO_EFFECT, Entry, Fields
from apportion._manifests.fields.findings import FieldFinding, misspelling_of
from apportion._manifests.fields.table.metadata import ANNOTATIONS, LABELS, NO_EFFECT_PREFIXES
from apportion._model.errors import Stage

Part = Literal["labels", "annotations"]
_TABLES: dict[Part, tuple[Fields, Fields]] = {
    "labels": (LABELS, ANNOTATIONS),
    "annotations": (ANNOTATIONS, LABELS),
}
# Where a name that the table lacks could have an effect, by the end of its domain.
_STAGES: dict[str, Stage] = {
    ".kueue.x-k8s.io": "admit",
    ".karmada.io": "any",
    ".scheduler.alpha.kubernetes.io": "pack",
}


@lru_cache(1 << 12)
def _look_up(part: Part, name: str) -> Entry | tuple[str, Stage]:
    """A name's row, or else the message and stage of its finding."""
    own, other = _TABLES[part]
    if name in own or name.startswith(NO_EFFECT_PREFIXES):
        return own.get(name, NO_EFFECT)
    if name in other:
        belongs = "annotations" if part == "labels" else "labels"
        is_harmless = other[name] is NO_EFFECT
        return NO_EFFECT if is_harmless else (f"ignored here; it belongs in {belongs}", "none")
    domain = "." + name.rpartition("/")[0]
    stage = next((stage for end, stage in _STAGES.items() if domain.endswith(end)), None)
    looks_like_theirs = any(each in name.lower() for each in ("kueue", "karmada", "x-k8s"))
    if (stage or looks_like_theirs) and (meant := misspelling_of(name, [*own, *other])):
        return f"unknown {part[:-1]}, ignored; did you mean {meant}?", "none"
    return (
        (f"unknown {part[:-1]}, which may belong to a newer release", stage) if stage else NO_EFFECT
    )


def notable(part: Part, names: Iterable[str]) -> set[str]:
    """The names that may give a finding."""
    found = ((name, _look_up(part, name)) for name in names)
    return {name for name, row in found if isinstance(row, tuple) or row.feature}


def metadata_findings(
    part: Part, given: Mapping[str, str], parent: str = ""
) -> Iterator[FieldFinding]:
    """`parent` is the path of a pod template, with its last dot."""
    for name, value in given.items():
        row = _look_up(part, name)
        if isinstance(row, tuple):
            yield FieldFinding(f"{parent}metadata.{part}.{name}", *row)
        elif row.feature and row.matters(value):
            yield FieldFinding(
                f"{parent}metadata.{part}.{name}", str(row.feature), row.feature.stage
            )


def reason_findings(
    status: object, table: Mapping[tuple[str, str], Fields]
) -> Iterator[FieldFinding]:
    conditions = status.get("conditions") if isinstance(status, dict) else None
    for index, each in enumerate(conditions if isinstance(conditions, list) else ()):
        # The reader of the object reports a condition of the wrong form.
        known = isinstance(each, dict) and table.get(
            (f"{each.get('type')}", f"{each.get('status')}")
        )
        if known and isinstance(reason := each.get("reason"), str) and reason:
            field, row = f"status.conditions[{index}].reason", known.get(reason.split("DueTo")[0])
            if row is None:
                message = f"unknown reason {reason[:60]}, which may belong to a newer release"
                yield FieldFinding(field, message, None)
            elif row.feature:
                yield FieldFinding(field, f"{reason} is {row.feature}", row.feature.stage)
