"""What the field table makes a snapshot keep, so that a plan of it has the same warnings."""

from collections.abc import Mapping
from functools import partial

from apportion._manifests.fields.entries import Entry
from apportion._manifests.fields.metadata import notable
from apportion._manifests.fields.table.kubernetes import CONDITION
from apportion._manifests.fields.table.metadata import ANNOTATIONS
from apportion._manifests.redaction.masks import OTHERS, Fields, Mask, dropped, placeholder, scalar


def with_table(read: Mapping[str, Mask], entry: Entry) -> Fields:
    """A reader's mask, with each modelled field, and a placeholder for any other that matters."""
    known = {name: _mask(row, read.get(name)) for name, row in (entry.fields or {}).items()}
    return {OTHERS: placeholder, **read, **known}


def _mask(entry: Entry, read: Mask | None = None) -> Mask:
    if read is None or read is placeholder:
        if entry.feature:
            return partial(_unmodelled, entry)
        if entry is CONDITION or not _is_read(entry):
            return dropped
        return scalar if entry.fields is None else with_table({}, entry)
    if callable(read) or entry.fields is None or entry is CONDITION:
        return read
    return with_table(read, entry)


def _unmodelled(entry: Entry, value: object) -> object:
    if value in (*entry.harmless, *entry.only) or isinstance(value, bool):
        return value
    return placeholder(value)


def _is_read(entry: Entry) -> bool:
    return entry.status != "no effect" or any(map(_is_read, (entry.fields or {}).values()))


def annotations_in(given: Mapping[str, object]) -> Fields:
    """Of the annotations of Kueue and Karmada that an object has."""
    masks: Fields = dict.fromkeys(notable("annotations", given), placeholder)
    return masks | {name: _mask(ANNOTATIONS[name]) for name in given.keys() & ANNOTATIONS.keys()}
