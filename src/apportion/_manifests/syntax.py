"""Checks of names, labels and lists that the webhooks share."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sized

from apportion._manifests.values import LabelSelector

Refusals = Iterator[tuple[str, str, str]]  # each field, with what is wrong and the fix
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*")
_LONGEST_SUBDOMAIN = 253
_WORD_FIX = "use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"


def is_subdomain(text: str) -> bool:
    return len(text) <= _LONGEST_SUBDOMAIN and bool(_SUBDOMAIN.fullmatch(text))


def object_name(field: str, name: str) -> Refusals:
    if not is_subdomain(name):
        fix = "use lower-case letters, digits, '-' and '.'"
        yield field, f"{name[:80]!r} cannot be the name of an object", fix


def label_key(field: str, key: str) -> Refusals:
    prefix, slash, name = key.rpartition("/")
    if not re.fullmatch(_WORD, name) or (slash and not is_subdomain(prefix)):
        yield field, f"{key[:80]!r} is not a valid key", f"after any DNS prefix, {_WORD_FIX}"


def label(field: str, key: str, value: str) -> Refusals:
    yield from label_key(field, key)
    if value and not re.fullmatch(_WORD, value):
        yield field, f"{value[:80]!r} is not a valid label value", _WORD_FIX


def selector(field: str, given: LabelSelector) -> Refusals:
    for key, value in (given.match_labels or {}).items():
        yield from label(f"{field}.matchLabels", key, value)
    for index, each in enumerate(given.match_expressions):
        where = f"{field}.matchExpressions[{index}]"
        for value in each.values or ("",):
            yield from label(where, each.key, value)
        if each.operator in ("Gt", "Lt"):
            yield where, f"{each.operator} is no operator of a label selector", "use In or NotIn"
        elif bool(each.values) != (each.operator in ("In", "NotIn")):
            problem = f"{each.operator} {'takes no' if each.values else 'needs'} values"
            yield where, problem, "correct the operator or the values"


def distinct(field: str, names: Iterable[str]) -> Refusals:
    for name, count in Counter(names).items():
        if count > 1:
            yield field, f"{name} is listed more than once", "keep one entry"


def sized(field: str, items: Sized, most: int, least: int = 0) -> Refusals:
    if not least <= len(items) <= most:
        yield field, f"has {len(items):,} entries", f"list from {least} to {most}"
