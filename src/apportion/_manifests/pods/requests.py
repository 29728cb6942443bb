"""What a pod requests in all, once limits, LimitRanges and overhead have had their say."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from apportion._files.schema import Schema
from apportion._manifests.objects import Object
from apportion._manifests.pods.spec import PodSpec, Quantities, Resources
from apportion._manifests.values import amount_of, read_amounts
from apportion._model.quantities import CPU, MEMORY, Amounts

_Sums = dict[str, int]
_PADDED = {
    CPU: 100,
    MEMORY: 200 << 20,
}  # a container that names none is scored as if it did


class Bounds(NamedTuple):
    least: _Sums
    most: _Sums

    def breach(self, requests: Mapping[str, int]) -> str | None:
        """The first resource that is out of bounds."""
        over = (name for name, most in self.most.items() if requests.get(name, 0) > most)
        under = (name for name, least in self.least.items() if requests.get(name, least) < least)
        return min((*over, *under), default=None)


class LimitRanges(Struct, frozen=True):
    """All the LimitRanges of a namespace."""

    default_requests: _Sums
    container: Bounds
    pod: Bounds


class _LimitItem(Schema, frozen=True):
    type: str = ""
    default: Quantities | None = None
    default_request: Quantities | None = None
    min: Quantities | None = None
    max: Quantities | None = None


class LimitRangeSpec(Schema, frozen=True):
    limits: tuple[_LimitItem, ...] = ()


def read_limits(limit_ranges: Iterable[Object]) -> LimitRanges:
    limits = LimitRanges({}, Bounds({}, {}), Bounds({}, {}))
    for obj in limit_ranges:
        for index, item in enumerate(obj.decode(LimitRangeSpec, "spec").limits):
            field = f"spec.limits[{index}]"
            least = read_amounts(obj, f"{field}.min", item.min)
            most = read_amounts(obj, f"{field}.max", item.max)
            if item.type == "Container":
                default = read_amounts(obj, f"{field}.default", item.default)
                request = read_amounts(obj, f"{field}.defaultRequest", item.default_request)
                # The API server fills a missing default request from these, the last first.
                for name, amount in {**least, **most, **default, **request}.items():
                    limits.default_requests.setdefault(name, amount)
            if bounds := {"Container": limits.container, "Pod": limits.pod}.get(item.type):
                _raise_to(bounds.least, least)
                bounds.most.update({n: min(a, bounds.most.get(n, a)) for n, a in most.items()})
    return limits


class Requests(Struct, gc=False):
    """Totals the requests of one pod spec, which was found at `_field`."""

    _obj: Object
    _field: str
    _spec: PodSpec
    _overhead: Amounts | None  # of its RuntimeClass, which the spec's own replaces

    def on_node(self, defaults: _Sums | None = None) -> _Sums:
        """As the API server leaves them: a container's own limit comes before a default."""
        return self._total(defaults or {}, for_quota=False)

    def for_quota(self, defaults: _Sums | None = None) -> _Sums:
        """As Kueue works them out: a default comes before a container's own limit."""
        return self._total(defaults or {}, for_quota=True)

    def padding(self, on_node: _Sums, defaults: _Sums | None = None) -> tuple[int, int]:
        """The CPU and memory that kube-scheduler adds to `on_node` when it scores nodes."""
        spec = self._spec
        has_more = spec.init_containers or spec.resources or spec.overhead or self._overhead
        if len(spec.containers) == 1 and not has_more:
            return _PADDED[CPU] * (CPU not in on_node), _PADDED[MEMORY] * (MEMORY not in on_node)
        padded = self.on_node(_PADDED | (defaults or {}))
        cpu, memory = (max(padded.get(name, 0) - on_node.get(name, 0), 0) for name in _PADDED)
        return cpu, memory

    def breach(self, limits: LimitRanges) -> str | None:
        """A resource whose request the LimitRanges forbid."""
        defaults = limits.default_requests
        for group in ("containers", "initContainers"):
            for requests in self._containers(group, defaults, for_quota=True):
                if resource := limits.container.breach(requests):
                    return resource
        return limits.pod.breach(self.for_quota(defaults))

    def _total(self, defaults: _Sums, *, for_quota: bool) -> _Sums:
        spec, overhead = self._spec, self._overhead
        if spec.overhead:
            overhead = read_amounts(self._obj, f"{self._field}.overhead", spec.overhead)
        sums, *others = self._containers("containers", defaults, for_quota=for_quota) or [{}]
        for requests in others:
            _add(sums, requests)
        if spec.init_containers:
            self._allow_for_init(sums, defaults, for_quota=for_quota)
        if spec.resources:
            stated = spec.resources.requests or {}
            for name, amount in self._stated(spec.resources, "resources", -1).items():
                is_pod_level = name in (CPU, MEMORY) or name.startswith("hugepages-")
                if is_pod_level and (for_quota or name in stated or name not in sums):
                    sums[name] = amount
        if overhead:
            _add(sums, overhead)
        return sums

    def _allow_for_init(self, sums: _Sums, defaults: _Sums, *, for_quota: bool) -> None:
        """Sidecars run to the end. Each other init container runs beside those before it."""
        sidecars: _Sums = {}
        peak: _Sums = {}
        each = self._containers("initContainers", defaults, for_quota=for_quota)
        for container, requests in zip(self._spec.init_containers, each, strict=True):
            if container.restart_policy == "Always":
                _add(sidecars, requests)
            else:
                _add(requests, sidecars)
                _raise_to(peak, requests)
        _add(sums, sidecars)
        _raise_to(sums, peak)

    def _containers(self, group: str, defaults: _Sums, *, for_quota: bool) -> list[_Sums]:
        spec, found = self._spec, []
        containers = spec.containers if group == "containers" else spec.init_containers
        for index, each in enumerate(containers):
            requests = self._stated(each.resources, group, index)
            for name in defaults:
                if name not in ((each.resources.requests or ()) if for_quota else requests):
                    requests[name] = defaults[name]
            found.append(requests)
        return found

    def _stated(self, resources: Resources, group: str, index: int) -> _Sums:
        """Requests, with a limit standing in for each that is missing."""
        amounts = {}
        for part, quantities in (("limits", resources.limits), ("requests", resources.requests)):
            for name, quantity in quantities.items() if quantities else ():
                try:
                    amounts[name] = amount_of(name, quantity)
                except ValueError as error:
                    where = f"{group}[{index}].resources" if index >= 0 else group
                    field = f"{self._field}.{where}.{part}.{name}"
                    raise self._obj.error(field, str(error)) from None
        return amounts


def _add(sums: _Sums, more: Mapping[str, int]) -> None:
    for name, amount in more.items():
        sums[name] = sums.get(name, 0) + amount


def _raise_to(sums: _Sums, floor: Mapping[str, int]) -> None:
    for name, amount in floor.items():
        sums[name] = max(sums.get(name, 0), amount)
