"""The rows of the field table, and the short forms in which they are written."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from apportion._model.errors import Stage

Status = Literal["modelled", "no effect", "unmodelled"]


class Feature(Struct, frozen=True):
    """Something that is not modelled. docs/differences.md lists each by its name."""

    name: str
    guess: str  # what the plan does instead
    stage: Stage  # where it could change an outcome

    def __str__(self) -> str:
        return f"not modelled ({self.name}); {self.guess}"


class Entry(Struct, frozen=True, eq=False):
    status: Status
    fields: Mapping[str, "Entry"] | None = None  # None for a scalar, or for keys that are free
    feature: Feature | None = None  # set if it is unmodelled
    # The values of an unmodelled field that change nothing, or else the only ones that do.
    harmless: tuple[str | bool | int, ...] = ()
    only: tuple[str, ...] = ()

    def at(self, name: str, *inner: str) -> "Entry":
        entry = (self.fields or {})[name]
        return entry.at(*inner) if inner else entry

    def matters(self, value: object) -> bool:
        """Whether an unmodelled field is set so that it could change a decision."""
        if self.only:
            return value in self.only
        return value not in (None, "", *self.harmless) if self.harmless else bool(value)


Fields = Mapping[str, Entry]
MODELLED, NO_EFFECT = Entry("modelled"), Entry("no effect")


def group(modelled: str = "", no_effect: str = "", **others: Entry) -> Entry:
    """A modelled mapping, or list of them. The first two arguments list its plain fields."""
    plain = dict.fromkeys(modelled.split(), MODELLED) | dict.fromkeys(no_effect.split(), NO_EFFECT)
    return Entry("modelled", plain | others)


def inert(plain: str = "", **others: Entry) -> Entry:
    """A mapping, or list of them, of which no part has an effect on a decision."""
    return Entry("no effect", dict.fromkeys(plain.split(), NO_EFFECT) | others)


def unmodelled(
    feature: Feature,
    parts: Entry = NO_EFFECT,
    *,
    harmless: tuple[str | bool | int, ...] = (),
    only: tuple[str, ...] = (),
) -> Entry:
    """A field that is not modelled. It stands for all of its `parts`."""
    return Entry("unmodelled", parts.fields, feature, harmless, only)


def resource(no_effect: str = "", modelled: str = "", **others: Entry) -> Entry:
    """A whole object. Its labels and annotations have a table of their own."""
    return group(f"apiVersion kind metadata {modelled}", no_effect, **others)


def opaque(entry: Entry, name: str, *inner: str) -> Entry:
    """The entry with a field, at any depth, whose parts are checked elsewhere."""
    fields = entry.fields or {}
    return replace(
        entry, fields={**fields, name: opaque(fields[name], *inner) if inner else MODELLED}
    )


def rows(names: str, entry: Entry, prefix: str = "") -> dict[str, Entry]:
    return {prefix + name: entry for name in names.split()}
