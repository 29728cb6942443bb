"""Field masks: which parts of a raw value to keep.

A mask is a mapping from a field's name to its own mask, or a function from a value to what is kept
of it. A mapping drops the fields that it does not name, and applies to each item of a list.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from msgspec import Struct, inspect

from apportion._manifests.fields.findings import REDACTED as REDACTED

Mask: TypeAlias = Mapping[str, "Mask"] | Callable[[Any], Any]
Fields: TypeAlias = dict[str, Mask]
OTHERS = "*"  # in a mapping, every field that it does not name


def masked(value: Any, mask: Mask) -> Any:
    if callable(mask):
        return mask(value)
    if isinstance(value, dict):
        others = mask.get(OTHERS, dropped)
        return {
            name: masked(item, inner)
            for name, item in value.items()
            if (inner := mask.get(name, others)) is not dropped
        }
    if isinstance(value, list):
        return [masked(item, mask) for item in value]
    return placeholder(value)


def dropped(_: Any) -> None:
    """The mask of a field that is left out, even where `OTHERS` are kept."""


def scalar(value: Any) -> Any:
    """Keep text, a number or a flag, or a list of them."""
    if isinstance(value, list):
        return [scalar(item) for item in value]
    return placeholder(value) if isinstance(value, dict) else value


def placeholder(value: Any) -> Any:
    """Keep only whether a field is set, which is all that a "not modelled" warning reads."""
    if not value or value is True:
        return value
    if isinstance(value, list):
        return [placeholder(item) for item in value]
    return {REDACTED: True} if isinstance(value, dict) else REDACTED


def text_as(change: Callable[[str], str]) -> Mask:
    """The mask that keeps what `change` makes of a text, or of each in a list."""

    def mask(value: Any) -> Any:
        if isinstance(value, list):
            return [mask(item) for item in value]
        return change(value) if isinstance(value, str) and value else placeholder(value)

    return mask


def scalars(*names: str) -> Fields:
    return dict.fromkeys(names, scalar)


def at(path: str, mask: Mask) -> Fields:
    """The mask that keeps one field, given by a dotted path. `~` is a dot within a name."""
    name, _, rest = path.partition(".")
    return {name.replace("~", "."): at(rest, mask) if rest else mask}


def merged(*masks: Mapping[str, Mask]) -> Fields:
    """The fields of all the masks. Where one has a function for a field, the last mask wins."""
    fields: Fields = {}
    for mask in masks:
        for name, inner in mask.items():
            earlier = fields.get(name, scalar)
            fields[name] = inner if callable(earlier) or callable(inner) else merged(earlier, inner)
    return fields


def fields_of(schema: type[Struct]) -> Fields:
    """The fields that a reader's schema declares. Those of type `Any` get a placeholder."""
    mask = _of_type(inspect.type_info(schema))
    assert isinstance(mask, dict)
    return mask


def _of_type(info: inspect.Type) -> Mask:
    match info:
        case inspect.StructType(fields=fields):
            return {each.encode_name: _of_type(each.type) for each in fields}
        case inspect.VarTupleType(item) | inspect.ListType(item):
            return _of_type(item)
        case inspect.UnionType(types):
            return _of_type(next(t for t in types if not isinstance(t, inspect.NoneType)))
        case inspect.AnyType() | inspect.DictType(_, inspect.AnyType()):
            return placeholder
        case inspect.DictType(_, item):
            return {OTHERS: _of_type(item)}
    return scalar
