"""Label selectors as `kubectl --selector` takes them."""

import re

from apportion._model.errors import InputError
from apportion._model.selectors import Operator, Requirement, Selector

_KEY, _VALUE = r"[A-Za-z0-9][-A-Za-z0-9_./]*", r"[-A-Za-z0-9_.]*"
_TERM = re.compile(
    rf"""\s*(?:
      (?P<absent>!)\s*(?P<absent_key>{_KEY})
    | (?P<key>{_KEY})(?:
        \s*(?P<sign>==|!=|[=<>])\s*(?P<value>{_VALUE})
      | \s+(?P<word>in|notin)\s*\((?P<values>\s*{_VALUE}\s*(?:,\s*{_VALUE}\s*)*)\)
      )?
    )\s*(?:,(?!\s*\Z)|\Z)""",
    re.VERBOSE,
)
_OPERATORS: dict[str, Operator] = {
    **dict.fromkeys(("=", "==", "in"), "In"),
    **dict.fromkeys(("!=", "notin"), "NotIn"),
    "<": "Lt",
    ">": "Gt",
    "": "Exists",
    "!": "DoesNotExist",
}


def parse_selector(text: str, option: str) -> Selector:
    """An empty text is an error, since it would select everything."""
    requirements, at = list[Requirement](), 0
    while at < len(text) or not requirements:
        if (term := _TERM.match(text, at)) is None:
            problem = f"expected labels such as pool=a,zone in (b,c),!spot, got {text[:80]!r}"
            raise InputError(problem, field=option)
        operator = _OPERATORS[term["absent"] or term["sign"] or term["word"] or ""]
        given = term["value"] if term["sign"] else term["values"]
        values = () if given is None else tuple(each.strip() for each in given.split(","))
        requirements.append(Requirement(term["key"] or term["absent_key"], operator, values))
        at = term.end()
    return Selector(tuple(requirements))
