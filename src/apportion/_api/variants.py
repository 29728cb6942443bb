"""The settings of one simulation run, and of the further runs that `--compare` asks for."""

import re
from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from apportion._api.inputs import Edits
from apportion._api.policies import with_policies
from apportion._engine import Options, parse_stages, parse_strategy
from apportion._files.schema import likely
from apportion._model.durations import parse_duration
from apportion._model.errors import InputError
from apportion._simulation.settings import SimulationSettings, parse_outage, parse_queueing


def _number(kind: Callable[[str], float], expected: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            return kind(text)
        except ValueError:
            raise ValueError(f"expected {expected}, got {text[:40]!r}") from None

    return parse


_SETTINGS: Mapping[str, Callable[[str], object]] = {
    "load": _number(float, "a number"),
    "copies": _number(int, "a whole number"),
    "seed": _number(int, "a whole number"),
    "seeds": _number(int, "a whole number"),
    "jitter": parse_duration,
    "estimates": _number(float, "a number"),
    "queueing": parse_queueing,
    "run-time": parse_duration,
    "checkpoint": parse_duration,
    "until": parse_duration,
    "patience": parse_duration,
}
_FLAGS = ("atomic", "staged", "isolated")
_NAMES: tuple[str, ...] = (
    *_FLAGS,
    *_SETTINGS,
    "name",
    "stages",
    "strategy",
    "with",
    "without",
    "outage",
)
_NAMES += ("node-scorer", "cluster-ranker")
# A comma that is followed by a stage belongs to the list of stages.
_BETWEEN = re.compile(r",(?! *(?:admit|place|pack) *(?:,|$))")
Comparison = str | Mapping[str, object]  # the options that a further run changes


class Variant(Struct, frozen=True):
    """One run's name, and all that may differ between runs."""

    name: str
    options: Options
    settings: SimulationSettings
    edits: Edits

    def changed(self, changes: Iterable[tuple[str, object]]) -> "Variant":
        """A copy with options changed. Each is its name, without dashes, and its value."""
        variant = self
        for name, value in changes:
            try:
                variant = variant._with(name, value)
            except InputError as error:
                raise InputError(error.problem, field=f"--{name}") from None
            except ValueError as error:
                raise InputError(str(error), field=f"--{name}") from None
        return variant

    def compared(self, given: Comparison) -> "Variant":
        """A copy changed by a list such as `atomic,strategy=best-fit`, and named after it."""
        changes: list[tuple[str, object]]
        if isinstance(given, str):
            items = (
                each.strip().removeprefix("--").partition("=") for each in _BETWEEN.split(given)
            )
            text, changes = given, [(name, value) for name, _, value in items]
        else:
            changes = [(option_name(k), "" if v is True else v) for k, v in given.items()]
            words = (f"{name}={getattr(value, '__name__', value)}" for name, value in changes)
            text = ",".join(each.removesuffix("=") for each in words)
        subject = f"--compare {text[:80]}"
        for name, value in changes:
            if name not in _NAMES:
                hint = likely(name, _NAMES) or f"; expected some of {', '.join(_NAMES)}"
                raise InputError(f"{name[:40]!r} cannot be varied{hint}", subject=subject)
            if (name in _FLAGS) == (value != ""):
                expected = f"{name} alone" if name in _FLAGS else f"{name}=VALUE"
                raise InputError(f"expected {expected}", subject=subject)
        try:
            return replace(self, name=text).changed(changes)
        except InputError as error:
            raise InputError(error.problem, subject=subject) from None

    def _with(self, name: str, value: object) -> "Variant":
        options, settings, edits, text = self.options, self.settings, self.edits, str(value)
        match name:
            case "name":
                return replace(self, name=text)
            case "atomic" | "staged":
                options = replace(options, atomic=name == "atomic")
            case "isolated":
                options = replace(options, isolated=True)
            case "stages":
                options = replace(options, stages=parse_stages(text))
            case "strategy":
                options = replace(options, strategy=parse_strategy(text))
            case "node-scorer":
                options = with_policies(options, scorer=value)
            case "cluster-ranker":
                options = with_policies(options, ranker=value)
            case "with":
                edits = replace(edits, overlays=(*edits.overlays, text))
            case "without":
                edits = replace(edits, without=(*edits.without, text))
            case "outage":
                settings = replace(settings, outages=(*settings.outages, parse_outage(text)))
            case _:
                settings = replace(settings, **{name.replace("-", "_"): _SETTINGS[name](text)})
                settings.check()
        return Variant(self.name, options, settings, edits)


def option_name(keyword: str) -> str:
    return keyword.rstrip("_").replace("_", "-")


def baseline(changes: Iterable[tuple[str, object]] = ()) -> Variant:
    """The first run: the defaults, changed by the options on the command line."""
    options = Options(on_eviction="requeue")
    return Variant("baseline", options, SimulationSettings(), Edits()).changed(changes)
