"""Builds the plugins that a config lists or implies, and follows the names between them."""

from difflib import get_close_matches
from typing import TypeVar

import msgspec
from msgspec import Struct

from apportion._files.schema import FieldError, Raw, Schema, convert, likely, unknown_fields
from apportion._route.handlers import DisaggHandler
from apportion._route.plugins.attributes import TopologyExtractor
from apportion._route.plugins.interface import (
    Plugin,
    PrefixProducer,
    PrefixReader,
)
from apportion._route.plugins.latency import PredictedLatencyProducer
from apportion._route.plugins.producers import ApproximatePrefixProducer, InFlightLoadProducer
from apportion._route.registry import PLUGINS

P = TypeVar("P", bound=Plugin)

S = TypeVar("S", bound=Struct)

PREFIX_PRODUCER = "approx-prefix-cache-producer"
_PRECISE_PRODUCER = "precise-prefix-cache-producer"


class PluginSpec(Schema, frozen=True):
    type: str
    name: str = ""
    parameters: Raw = msgspec.field(default_factory=dict)


def strictly(value: object, kind: type[S], field: str, noun: str) -> S:
    """A misspelt name is reported first, since it may be why another is missing."""
    unknown = sorted(unknown_fields(value, kind, field), key=lambda each: each.field)
    if unknown:
        raise FieldError(unknown[0].field, unknown[0].problem.replace("field, ignored", noun))
    return convert(value, kind, field)


class NamedPlugins:
    """A config's plugins by name. One that is needed and not listed is made with its defaults."""

    def __init__(self, specs: tuple[PluginSpec, ...]) -> None:
        specs = _with_precise_scorers_split(specs)
        if lacking := list(dict.fromkeys(s.type for s in specs if s.type not in PLUGINS)):
            problem = f"unsupported plugin type{'s' * (len(lacking) > 1)} {', '.join(lacking)}"
            raise FieldError("plugins", problem + likely(lacking[0], _near(lacking[0])))
        self.by_name: dict[str, Plugin] = {}
        for spec in _with_prefix_parameters_moved(specs):
            name = spec.name or spec.type
            if name in self.by_name:
                raise FieldError("plugins", f"two plugins are named {name}")
            self.by_name[name] = _built(spec, f"plugins[{name}].parameters")
        self._usual_prefix = _usual_prefix_producer(specs)

    def of_kind(self, kind: type[P]) -> dict[str, P]:
        return {name: each for name, each in self.by_name.items() if isinstance(each, kind)}

    def listed(self, field: str, name: str, kind: type[P]) -> P:
        if name not in self.by_name:
            raise FieldError(field, f"no plugin is named {name}{likely(name, self.of_kind(kind))}")
        if not isinstance(plugin := self.by_name[name], kind):
            raise FieldError(field, f"{name} is a plugin of another kind")
        return plugin

    def resolve(self, field: str, name: str, kind: type[P]) -> P:
        """The named plugin, which need not be listed if the name is a type's."""
        if name not in self.by_name and issubclass(PLUGINS.get(name, object), kind):
            self.by_name[name] = _built(PluginSpec(name), field)
        return self.listed(field, name, kind)

    def link(self) -> InFlightLoadProducer:
        """Fill in the names of the producers that plugins read. Returns the one for load."""
        if self.of_kind(DisaggHandler):
            self.resolve("plugins", self._usual_prefix, PrefixProducer)
        for name, plugin in list(self.by_name.items()):
            self._link(plugin, f"plugins[{name}].parameters")
        loads = list(self.of_kind(InFlightLoadProducer).values()) or [InFlightLoadProducer()]
        for load in loads:
            if self._usual_prefix in self.of_kind(PrefixProducer):
                named = load.prefix_match_info_producer_name
                load.prefix_match_info_producer_name = named or self._usual_prefix
        if len({msgspec.structs.astuple(load) for load in loads}) > 1:
            raise FieldError("plugins", "inflight-load-producers that differ are not supported")
        return loads[0]

    def _link(self, plugin: Plugin, path: str) -> None:
        for field, name, kind in plugin.references():
            self.listed(f"{path}.{field}", name, kind)
        loads = self.of_kind(InFlightLoadProducer)
        # An empty name stays empty where llm-d does without the data.
        topology = "topology-extractor" if "topology-extractor" in self.by_name else ""
        prefix = self._usual_prefix if isinstance(plugin, PrefixReader) else ""
        producers: list[tuple[str, str, type[Plugin]]] = [
            ("inFlightLoad", next(iter(loads), "inflight-load-producer"), InFlightLoadProducer),
            ("latencyPredictionInfo", "", PredictedLatencyProducer),
            ("topology", topology, TopologyExtractor),
            ("prefixMatchInfo", prefix, PrefixProducer),
        ]
        attributes = dict(
            zip(plugin.__struct_encode_fields__, plugin.__struct_fields__, strict=True)
        )
        for data, usual, kind in producers:
            attribute = attributes.get(f"{data}ProducerName")
            if attribute and (name := getattr(plugin, attribute) or usual):
                self.resolve(f"{path}.{data}ProducerName", name, kind)
                setattr(plugin, attribute, name)


def _usual_prefix_producer(specs: tuple[PluginSpec, ...]) -> str:
    """The one for a plugin that names none: the only approximate one, whatever it is called."""
    names = [spec.name or spec.type for spec in specs if spec.type == PREFIX_PRODUCER]
    return names[0] if len(names) == 1 else PREFIX_PRODUCER


def _near(kind: str) -> list[str]:
    """Types all share words such as `scorer`, so only a very close one is worth suggesting."""
    return get_close_matches(kind, PLUGINS, n=1, cutoff=0.85)


def _built(spec: PluginSpec, field: str) -> Plugin:
    plugin = strictly(spec.parameters, PLUGINS[spec.type], field, "parameter")
    try:
        plugin.check()
    except FieldError as error:
        raise FieldError(f"{field}.{error.field}", error.problem) from None
    return plugin


def _with_precise_scorers_split(specs: tuple[PluginSpec, ...]) -> tuple[PluginSpec, ...]:
    """llm-d's older `precise-prefix-cache-scorer` is a scorer with a producer of its own."""
    listed = next((s.name or s.type for s in specs if s.type == _PRECISE_PRODUCER), None)
    result = []
    for spec in specs:
        if spec.type != "precise-prefix-cache-scorer":
            result.append(spec)
            continue
        name = spec.name or spec.type
        _built(PluginSpec(_PRECISE_PRODUCER, name, spec.parameters), f"plugins[{name}].parameters")
        producer = listed or f"{name}-producer"
        if not listed:
            result.append(PluginSpec(_PRECISE_PRODUCER, producer, spec.parameters))
        reads = {"prefixMatchInfoProducerName": producer}
        result.append(PluginSpec("prefix-cache-scorer", name, reads))
    return tuple(result)


def _with_prefix_parameters_moved(specs: tuple[PluginSpec, ...]) -> list[PluginSpec]:
    """llm-d's older configs set the producer's parameters on `prefix-cache-scorer`."""
    names, result = ApproximatePrefixProducer.__struct_encode_fields__, []
    moved: Raw = {}
    for spec in specs:
        given = {name: value for name, value in spec.parameters.items() if name in names}
        if given and spec.type == "prefix-cache-scorer":
            field = f"plugins[{spec.name or spec.type}].parameters"
            convert(given, ApproximatePrefixProducer, field)
            moved |= given
            own = {name: value for name, value in spec.parameters.items() if name not in names}
            result.append(PluginSpec(spec.type, spec.name, own))
        else:
            result.append(spec)
    if not moved:
        return result
    for at, spec in enumerate(result):
        if (spec.name or spec.type) == _usual_prefix_producer(specs):
            result[at] = PluginSpec(spec.type, spec.name, moved | spec.parameters)
            return result
    return [*result, PluginSpec(PREFIX_PRODUCER, parameters=moved)]
