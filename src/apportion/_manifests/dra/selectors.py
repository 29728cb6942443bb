"""Evaluating a device selector, which is an expression in CEL.

The library lacks three things that Kubernetes has: `cel.bind`, optional fields, and an empty map
for a domain in which a device has nothing. Expressions are rewritten to do without them. Anything
else that it lacks gives an error, never another answer.
"""

import logging
import re
from collections.abc import Hashable, Iterator
from functools import cache, lru_cache
from typing import Any

import cel
from cel.stdlib import EXTENSIONS

from apportion._manifests.dra import cel_types
from apportion._manifests.dra.slices import Traits

_LONGEST = 10 * 1024  # the API server refuses more
_DEEPEST = 32  # brackets. The library's parser recurses
_TEXT = r"""(?:"[^"\\\n]*"|'[^'\\\n]*')"""
_TOKEN = re.compile(
    r"""(?sx) (?P<comment>//[^\n]*)
    | (?P<text>[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")
        | '''(?:\\.|[^\\])*?''' | \"\"\"(?:\\.|[^\\])*?\"\"\"
        | '(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*")
    | cel\s*\.\s*bind\s*\(\s*(?P<bound>\w+)\s*,
    | device\s*\.\s*(?P<indexed>attributes|capacity)(?=\s*\[)
    | \.\s*\?\s*(?P<optional>\w+)
    | \[\s*\? | \w+ | ."""
)
_PLAIN_READ = re.compile(
    rf"device\.(?:driver\b|(attributes|capacity)\[({_TEXT})\](?:\.\??(\w+)\b(?!\s*\()|\[({_TEXT})\]))"
)
_EQUALS_TEXT = re.compile(rf"{_PLAIN_READ.pattern}\s*==\s*{_TEXT}")
_STRINGS = "charAt indexOf join lastIndexOf lowerAscii replace split substring trim upperAscii"
logging.getLogger("cel").setLevel(logging.CRITICAL)  # it logs each error that it also raises


class SelectorError(Exception):
    """Why a selector has no value, for one device or for any."""


class CompiledSelector:
    def __init__(self, expression: str) -> None:
        if len(expression) > _LONGEST:
            raise SelectorError(f"it is longer than {_LONGEST:,} characters")
        try:
            self._program = cel.compile("".join(_rewritten(expression)))
        except ValueError:
            raise SelectorError("it cannot be parsed") from None
        self._domains = [each[1:-1] for each in re.findall(_TEXT, expression)]
        # If it names all that it reads, devices that are equal in that share one answer.
        self._reads = _reads(_PLAIN_READ, expression)
        self._as_text = _reads(_EQUALS_TEXT, expression)
        self._names_all = not re.search(r"\bdevice\b", _PLAIN_READ.sub("", expression))
        self._answers: dict[Hashable, bool] = {}

    def accepts(self, device: Traits) -> bool:
        if not self._names_all:
            return self._evaluate(device)
        read = (getattr(device, part).get(name) for part, name in self._reads)
        if (key := (device.driver, *read)) not in self._answers:
            self._answers[key] = self._evaluate(device)
        return self._answers[key]

    def _evaluate(self, device: Traits) -> bool:
        for _, name in self._as_text:  # the library says false, where Kubernetes has an error
            if (attribute := device.attributes.get(name)) and attribute.version:
                raise SelectorError(f"{name} is a version, so compare it with semver(...)")
        context = _context()
        empty: dict[str, object] = {name: {} for name in (device.driver, *self._domains)}
        try:
            fields = _variable(device)
            filled = {f"{part}_": empty | fields[part] for part in ("attributes", "capacity")}
            context.add_variable("device", fields | filled)
            answer = self._program.execute(context)
        except KeyError as error:
            raise SelectorError(f"no such key: {error.args[0]}") from None
        except (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError) as error:
            raise SelectorError(_in_short(error)) from None
        if not isinstance(answer, bool):
            raise SelectorError("its value is not true or false")
        return answer


compiled = lru_cache(1024)(CompiledSelector)


def _reads(pattern: re.Pattern[str], expression: str) -> list[tuple[str, str]]:
    """Each as `attributes` or `capacity`, and a name with its domain."""
    found = (each for each in pattern.findall(expression) if each[0])
    return [(part, f"{domain[1:-1]}/{name or text[1:-1]}") for part, domain, name, text in found]


def _in_short(error: Exception) -> str:
    sentence = re.split(r"\. [A-Z]|\n", str(error))[0]
    return re.sub(r" error: Python function call failed: \w+", "", sentence)


def _variable(device: Traits) -> dict[str, Any]:
    attributes: dict[str, dict[str, object]] = {}
    capacity: dict[str, dict[str, object]] = {}
    for full, given in device.attributes.items():
        domain, _, name = full.partition("/")
        value = next((v for v in (given.number, given.flag, given.string) if v is not None), None)
        if value is None and given.version is None:
            raise ValueError(f"the attribute {name} is a list, which is not modelled")
        attributes.setdefault(domain, {})[name] = (
            value if given.version is None else cel_types.semver(given.version)
        )
    for full, text in device.capacity.items():
        domain, _, name = full.partition("/")
        capacity.setdefault(domain, {})[name] = cel_types.quantity(text)
    return {
        "driver": device.driver,
        "allowMultipleAllocations": device.is_shared,
        "attributes": attributes,
        "capacity": capacity,
    }


def _rewritten(expression: str) -> Iterator[str]:
    """`cel.bind(x, a, b)` becomes `[a].map(x, b)[0]`, and `a.?b` becomes `a.optional_("b")`."""
    opened: list[tuple[str, str]] = []  # for each bracket, what its first comma and its end become
    for token in _TOKEN.finditer(expression):
        text = token[0]
        if token["bound"]:
            opened.append((f"].map({token['bound']},", ")[0]"))
            text = "["
        elif token["indexed"]:
            text = f"device.{token['indexed']}_"
        elif token["optional"]:
            text = f'.optional_("{token["optional"]}")'
        elif text[0] == "[" and text[-1] == "?":
            opened.append((",", ")"))
            text = ".optional_("
        elif text in ("(", "[", "{"):
            opened.append((",", ""))
        elif text == "," and opened:
            text, opened[-1] = opened[-1][0], (",", opened[-1][1])
        elif text in (")", "]", "}") and opened:
            text = opened.pop()[1] or text
        if len(opened) > _DEEPEST:
            raise SelectorError("it is nested too deeply")
        yield text


def _optional(owner: Any, key: Any) -> cel.OptionalValue:
    if isinstance(owner, cel.OptionalValue):
        return _optional(owner.value(), key) if owner.has_value() else owner
    if not isinstance(owner, dict):
        raise TypeError("expected a map before `?`")
    return cel.OptionalValue.of(owner[key]) if key in owner else cel.OptionalValue.none()


@cache
def _context() -> cel.Context:
    strings = {name: EXTENSIONS["strings"][name] for name in _STRINGS.split()}
    functions = cel_types.FUNCTIONS | strings | EXTENSIONS["sets"] | {"optional_": _optional}
    return cel.Context({}, functions)
