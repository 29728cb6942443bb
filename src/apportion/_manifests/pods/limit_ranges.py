"""A namespace's LimitRanges: the defaults that they give a pod, and the pods that they forbid."""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from apportion._files.schema import Schema
from apportion._manifests.objects import Object
from apportion._manifests.pods.requests import Requests
from apportion._manifests.pods.spec import Container, PodSpec, Quantities, Resources
from apportion._manifests.values import read_amounts, read_ratio
from apportion._model.quantities import MEMORY, Amounts, format_amount, format_amounts
from apportion._model.refusals import LimitRangeBreached

_Sums = Mapping[str, int]
_CLAIM = "PersistentVolumeClaim"


class _LimitItem(Schema, frozen=True):
    type: str = ""
    default: Quantities | None = None
    default_request: Quantities | None = None
    min: Quantities | None = None
    max: Quantities | None = None
    max_limit_request_ratio: Quantities | None = None


class LimitRangeSpec(Schema, frozen=True):
    limits: tuple[_LimitItem, ...] = ()


class _Bounds(NamedTuple):
    limit_range: str
    type: str
    least: Amounts
    most: Amounts
    ratios: dict[str, Fraction]


class LimitRanges:
    """Where several give a default for one resource, the first by name has its way."""

    def __init__(self, objects: Iterable[Object]) -> None:
        self._bounds: list[_Bounds] = []
        self._requests: Quantities = {}
        self._limits: Quantities = {}
        self._limited_by: dict[str, str] = {}
        for obj in objects:
            for index, item in enumerate(obj.decode(LimitRangeSpec, "spec").limits):
                self._add(obj, f"spec.limits[{index}]", item)

    def with_defaults(self, spec: PodSpec) -> PodSpec:
        """A container's own limit stands in for its request before any default does."""
        if not self._requests:
            return spec
        return replace(
            spec,
            containers=tuple(map(self._defaulted, spec.containers)),
            init_containers=tuple(map(self._defaulted, spec.init_containers)),
        )

    def breach(self, pod: Requests, *, ratios: bool = True) -> LimitRangeBreached | None:
        """The first thing that forbids a pod which has been given its defaults."""
        containers = pod.containers()
        for requests, limits in containers:
            for name, limit_range in self._limited_by.items():
                if requests[name] > limits[name]:
                    asked, most = (format_amount(name, each[name]) for each in (requests, limits))
                    problem = (
                        f"a container requests {asked} of {name}, above its limit of {most}"
                        f" under LimitRange {limit_range}"
                    )
                    return LimitRangeBreached(limit_range, name, problem)
        by_type = {"Container": containers, "Pod": [pod.without_overhead()]}
        for bounds in self._bounds:
            for requests, limits in by_type.get(bounds.type, ()):
                for name, problem in _problems(bounds, requests, limits, ratios=ratios):
                    return _breached(bounds, name, problem)
        return None

    def claim_breach(self, size: int) -> LimitRangeBreached | None:
        """What forbids a new PersistentVolumeClaim of this many bytes."""
        asked = {"storage": size}
        for bounds in (each for each in self._bounds if each.type == _CLAIM):
            for name, problem in _problems(bounds, asked, asked, ratios=False):
                return _breached(bounds, name, problem)
        return None

    def _add(self, obj: Object, field: str, item: _LimitItem) -> None:
        least = read_amounts(obj, f"{field}.min", item.min)
        most = read_amounts(obj, f"{field}.max", item.max)
        ratios = {
            name: read_ratio(obj, f"{field}.maxLimitRequestRatio.{name}", ratio)
            for name, ratio in sorted((item.max_limit_request_ratio or {}).items())
        }
        self._bounds.append(_Bounds(obj.name, item.type, least, most, ratios))
        if item.type == "Container":
            # The API server fills in the item's own missing defaults, the last of these first.
            limits = most | read_amounts(obj, f"{field}.default", item.default)
            given = read_amounts(obj, f"{field}.defaultRequest", item.default_request)
            self._limits = {**format_amounts(limits), **self._limits}
            self._requests = {**format_amounts(least | limits | given), **self._requests}
            self._limited_by = dict.fromkeys(limits, obj.name) | self._limited_by

    def _defaulted(self, container: Container) -> Container:
        requests, limits = container.resources.requests or {}, container.resources.limits or {}
        defaults = {name: each for name, each in self._requests.items() if name not in limits}
        return replace(container, resources=Resources(defaults | requests, self._limits | limits))


def _problems(
    bounds: _Bounds, requests: _Sums, limits: _Sums, *, ratios: bool
) -> Iterator[tuple[str, str]]:
    for name, least in bounds.least.items():
        if name not in requests:
            yield name, f"a request of at least {_shown(name, least)}, and it has none"
        elif (asked := min(requests[name], limits.get(name, least))) < least:
            yield name, f"at least {_shown(name, least)}, and it has {_amount(name, asked)}"
    for name, most in bounds.most.items():
        if (asked := max(requests.get(name, 0), limits.get(name, 0))) > most:
            yield name, f"at most {_shown(name, most)}, and it has {_amount(name, asked)}"
        elif name not in limits:
            yield name, f"a limit of at most {_shown(name, most)}, and it has none"
    for name, ratio in bounds.ratios.items() if ratios else ():
        allowed = f"a limit of at most {float(ratio):g} times its request for {name}"
        if not (requests.get(name) and limits.get(name)):
            yield name, f"{allowed}, and it lacks one of them"
        elif limits[name] > ratio * requests[name]:
            yield name, f"{allowed}, and it has {limits[name] / requests[name]:.3g} times"


def _breached(bounds: _Bounds, name: str, problem: str) -> LimitRangeBreached:
    subject = bounds.type if bounds.type == _CLAIM else bounds.type.lower()
    problem = f"under LimitRange {bounds.limit_range} a {subject} needs {problem}"
    return LimitRangeBreached(bounds.limit_range, name, problem)


def _amount(name: str, amount: int) -> str:
    return format_amount(MEMORY if name == "storage" else name, amount)


def _shown(name: str, amount: int) -> str:
    return f"{_amount(name, amount)} of {name}"
