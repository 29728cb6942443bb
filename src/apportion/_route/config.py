"""An llm-d EndpointPickerConfig, read into plugins, profiles and the settings of flow control."""

from collections.abc import Mapping
from typing import Literal, TypeVar

from msgspec import Struct

from apportion._files.schema import FieldError, Schema, convert, likely
from apportion._model.errors import InputError
from apportion._route.flow_settings import (
    FlowControlSpec,
    FlowSettings,
    Reference,
    read_flow_settings,
)
from apportion._route.handlers import (
    ProfileHandler,
    Profiles,
)
from apportion._route.named_plugins import PREFIX_PRODUCER, NamedPlugins, PluginSpec, strictly
from apportion._route.plugins.first_token import FirstToken
from apportion._route.plugins.interface import (
    Filter,
    PickerPlugin,
    Plugin,
    Scorer,
)
from apportion._route.plugins.pickers import MaxScore
from apportion._route.plugins.producers import ApproximatePrefixProducer, InFlightLoadProducer
from apportion._route.plugins.saturation import SaturationDetector
from apportion._route.plugins.sources import DataSource, FileDiscovery, Parser
from apportion._route.profile import MAX_WEIGHT, SchedulerProfile

P = TypeVar("P", bound=Plugin)

_MAX_DEPTH = 16  # nothing that is read lies deeper, and a caller's dict may contain itself
_FEATURE_GATES = ("flowControl", "haPopulateNonLeaderDatastore")
_SWITCHES = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}


class _WeightedReference(Schema, frozen=True):
    plugin_ref: str
    weight: float = 1.0


class _ProfileSpec(Schema, frozen=True):
    name: str = "default"
    plugins: tuple[_WeightedReference, ...] = ()


class _Source(Reference, frozen=True):
    extractors: tuple[Reference, ...] = ()


class _Discovery(Reference, frozen=True):
    endpoints: Reference = Reference()
    peers: Reference = Reference()


class _DataLayer(Schema, frozen=True):
    inject_defaults: bool = True
    sources: tuple[_Source, ...] = ()
    discovery: _Discovery = _Discovery()
    peer_discovery: Reference = Reference()
    cross_replica_syncer_plugin_ref: str = ""
    cross_replica_sync_interval: str = ""


class _RequestHandler(Schema, frozen=True):
    parsers: tuple[Reference, ...] = ()


class _Header(Schema, frozen=True):
    api_version: Literal[
        "llm-d.ai/v1", "llm-d.ai/v1alpha1", "inference.networking.x-k8s.io/v1alpha1"
    ]
    kind: Literal["EndpointPickerConfig"]


class _Manifest(_Header, frozen=True):
    feature_gates: tuple[str, ...] = ()
    plugins: tuple[PluginSpec, ...] = ()
    scheduling_profiles: tuple[_ProfileSpec, ...] = ()
    data_layer: _DataLayer = _DataLayer()
    flow_control: FlowControlSpec = FlowControlSpec()
    request_handler: _RequestHandler = _RequestHandler()
    # Where older versions have these two.
    saturation_detector: Reference = Reference()
    parser: Reference = Reference()


class RouterConfig(Struct, frozen=True):
    """A routing policy. Its plugins keep state, so it belongs to one picker."""

    plugins: Mapping[str, Plugin]  # by name, with those that are implied
    handler: ProfileHandler
    profiles: Profiles
    load: InFlightLoadProducer
    flow: FlowSettings
    remarks: tuple[str, ...] = ()

    @property
    def is_default(self) -> bool:
        return self.flow.detector is None

    def plugins_of(self, kind: type[P]) -> list[P]:
        return [plugin for plugin in self.plugins.values() if isinstance(plugin, kind)]

    def notes(self, served: tuple[type[Plugin], ...] = ()) -> list[str]:
        """What is not done as the config asks. The caller does the I/O of the `served` kinds."""
        lacking = {name: p for name, p in self.plugins.items() if not isinstance(p, served)}
        notes = [f"{name}: {note}" for name, plugin in lacking.items() if (note := plugin.note())]
        return [*notes, *self.remarks]


def default_config() -> RouterConfig:
    """Our own policy, which matches whole prompts."""
    name = PREFIX_PRODUCER
    producer = ApproximatePrefixProducer(block_size_tokens=16, max_prefix_blocks_to_match=0)
    scorer = ("first-token-scorer", FirstToken(prefix_match_info_producer_name=name), 1.0)
    profiles = {"default": SchedulerProfile("default", (), (scorer,), MaxScore())}
    load = InFlightLoadProducer(prefix_match_info_producer_name=name)
    return RouterConfig({name: producer}, ProfileHandler(), profiles, load, FlowSettings())


def read_config(config: object) -> RouterConfig:
    try:
        return _read_config(_plain(config))
    except FieldError as error:
        raise InputError(error.problem, subject="EndpointPickerConfig", field=error.field) from None


def _read_config(config: object) -> RouterConfig:
    convert(config, _Header, "")
    manifest = strictly(config, _Manifest, "", "field")
    plugins = NamedPlugins(manifest.plugins)
    profiles = _profiles(manifest, plugins)
    handlers = plugins.of_kind(ProfileHandler)
    if len(handlers) > 1:
        raise FieldError("plugins", f"only one profile handler is allowed: {', '.join(handlers)}")
    handler = next(iter(handlers.values()), ProfileHandler())
    handler.check_profiles(profiles)
    _check_data_layer(manifest, plugins)
    spec, queues = manifest.flow_control, _has_flow_control(manifest.feature_gates)
    detector = plugins.resolve(
        "flowControl.saturationDetector.pluginRef",
        (spec.saturation_detector or manifest.saturation_detector).plugin_ref
        or "utilization-detector",
        SaturationDetector,
    )
    flow = read_flow_settings(spec, queues, detector, plugins.resolve)
    load = plugins.link()
    return RouterConfig(plugins.by_name, handler, profiles, load, flow, _remarks(spec, queues))


def _plain(value: object, depth: int = 0) -> object:
    """The value in dicts and lists, without the null fields, which count as absent."""
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, Mapping):
        return {str(k): _plain(v, depth + 1) for k, v in value.items() if v is not None}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    return value


def _profiles(manifest: _Manifest, plugins: NamedPlugins) -> Profiles:
    """With none listed, there is one that has every plugin."""
    everything = _ProfileSpec(plugins=tuple(map(_WeightedReference, plugins.by_name)))
    profiles = {}
    for number, spec in enumerate(manifest.scheduling_profiles or [everything]):
        field = f"schedulingProfiles[{number}]"
        if spec.name in profiles:
            raise FieldError(f"{field}.name", f"two profiles are named {spec.name}")
        profiles[spec.name] = _profile(spec, plugins, field)
    return profiles


def _profile(spec: _ProfileSpec, plugins: NamedPlugins, path: str) -> SchedulerProfile:
    used = []
    for number, each in enumerate(spec.plugins):
        field = f"{path}.plugins[{number}]"
        plugin = plugins.listed(f"{field}.pluginRef", each.plugin_ref, Plugin)
        if not abs(each.weight) <= MAX_WEIGHT:
            raise FieldError(f"{field}.weight", f"expected a number within ±{MAX_WEIGHT:g}")
        used.append((each.plugin_ref, plugin, each.weight))
    pickers = [plugin for _, plugin, _ in used if isinstance(plugin, PickerPlugin)]
    if len(pickers) > 1:
        raise FieldError(f"{path}.plugins", "a profile takes only one picker")
    return SchedulerProfile(
        name=spec.name,
        filters=tuple((name, plugin) for name, plugin, _ in used if isinstance(plugin, Filter)),
        scorers=tuple((name, p, weight) for name, p, weight in used if isinstance(p, Scorer)),
        # As in llm-d, a profile that names no picker gets one that the config lists.
        picker=[*pickers, *plugins.of_kind(PickerPlugin).values(), MaxScore()][0],
    )


def _check_data_layer(manifest: _Manifest, plugins: NamedPlugins) -> None:
    layer = manifest.data_layer
    for number, source in enumerate(layer.sources):
        path = f"dataLayer.sources[{number}]"
        plugins.listed(f"{path}.pluginRef", source.plugin_ref, DataSource)
        for at, extractor in enumerate(source.extractors):
            plugins.listed(f"{path}.extractors[{at}].pluginRef", extractor.plugin_ref, Plugin)
    if name := layer.discovery.endpoints.plugin_ref or layer.discovery.plugin_ref:
        plugins.listed("dataLayer.discovery", name, FileDiscovery)
    peers = layer.peer_discovery.plugin_ref or layer.discovery.peers.plugin_ref
    if peers or layer.cross_replica_syncer_plugin_ref:
        raise FieldError("dataLayer", "sharing state between routers is not supported")
    for number, parser in enumerate(manifest.request_handler.parsers or [manifest.parser]):
        if parser.plugin_ref:
            plugins.resolve(
                f"requestHandler.parsers[{number}].pluginRef", parser.plugin_ref, Parser
            )


def _has_flow_control(gates: tuple[str, ...]) -> bool:
    switches = {}
    for number, gate in enumerate(gates):
        name, _, value = gate.partition("=")
        if name not in _FEATURE_GATES:
            problem = f"unknown feature gate {name}{likely(name, _FEATURE_GATES)}"
            raise FieldError(f"featureGates[{number}]", problem)
        switches[name] = _SWITCHES.get(value.strip().lower() or "true")
        if switches[name] is None:
            raise FieldError(f"featureGates[{number}]", f"expected {name}=true or {name}=false")
    return bool(switches.get("flowControl"))


def _remarks(spec: FlowControlSpec, queues: bool) -> tuple[str, ...]:
    if not queues and spec != FlowControlSpec(saturation_detector=spec.saturation_detector):
        return ("flowControl: nothing is queued without `featureGates: [flowControl]`",)
    if spec.enable_eviction:
        return ("flowControl.enableEviction: a request that has been sent is never evicted",)
    return ()
