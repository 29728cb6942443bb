"""An llm-d EndpointPickerConfig, read into a scheduler profile."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from apportion._model.errors import InputError
from apportion._route.plugins import filters, pickers, scorers
from apportion._route.plugins.context_length import ContextLength
from apportion._route.plugins.interface import Filter, PickerPlugin, Plugin, Scorer
from apportion._route.profile import MAX_WEIGHT, SchedulerProfile, WeightedScorer
from apportion._route.settings import PrefixSettings

T = TypeVar("T")

_KIND = "EndpointPickerConfig"
_PREFIX_PRODUCER = "approx-prefix-cache-producer"
_PREFIX_SCORER = "prefix-cache-scorer"
_MAX_DEPTH = 16


class _InFlightProducer(Plugin):
    """The picker always counts what is in flight."""

    add_estimated_output_tokens: bool = False

    def __post_init__(self) -> None:
        if self.add_estimated_output_tokens:
            raise ValueError("addEstimatedOutputTokens is not supported")


PLUGINS: Mapping[str, type[Plugin]] = {
    "by-label": filters.ByLabel,
    "by-label-selector": filters.LabelSelectorFilter,
    "label-selector-filter": filters.LabelSelectorFilter,
    "encode-filter": filters.EncodeRole,
    "prefill-filter": filters.PrefillRole,
    "decode-filter": filters.DecodeRole,
    "prefix-cache-affinity-filter": filters.PrefixAffinity,
    "context-length-aware": ContextLength,
    "active-request-scorer": scorers.ActiveRequests,
    "kv-cache-utilization-scorer": scorers.KvCache,
    "load-aware-scorer": scorers.LoadAware,
    "lora-affinity-scorer": scorers.LoraAffinity,
    "no-hit-lru-scorer": scorers.NoHitLru,
    _PREFIX_SCORER: scorers.PrefixCache,
    "queue-scorer": scorers.QueueScorer,
    "running-requests-size-scorer": scorers.RunningRequests,
    "session-affinity-scorer": scorers.SessionAffinity,
    "token-load-scorer": scorers.TokenLoad,
    "max-score-picker": pickers.MaxScore,
    "random-picker": pickers.Uniform,
    "weighted-random-picker": pickers.WeightedRandom,
    # These name what the picker does in any case.
    _PREFIX_PRODUCER: Plugin,
    "inflight-load-producer": _InFlightProducer,
    "single-profile-handler": Plugin,
}


class _Section(Struct, rename="camel", forbid_unknown_fields=True):
    pass


class _PluginSpec(_Section):
    type: str
    name: str = ""
    parameters: dict[str, Any] = {}


class _Reference(_Section):
    plugin_ref: str
    weight: Annotated[float, Meta(ge=-MAX_WEIGHT, le=MAX_WEIGHT)] = 1.0


class _ProfileSpec(_Section):
    name: str = ""
    plugins: tuple[_Reference, ...] = ()


class _Manifest(_Section):
    api_version: Literal["llm-d.ai/v1alpha1", "inference.networking.x-k8s.io/v1alpha1"]
    kind: Literal["EndpointPickerConfig"]
    plugins: tuple[_PluginSpec, ...] = ()
    scheduling_profiles: tuple[_ProfileSpec, ...] = ()


# Valid in llm-d, for features that we lack.
_UNSUPPORTED = (
    "featureGates",
    "dataLayer",
    "flowControl",
    "saturationDetector",
    "parser",
    "requestHandler",
)


def read_profile(config: object) -> SchedulerProfile:
    if not isinstance(config, Mapping):
        raise _error("", f"expected a mapping, got {type(config).__name__}")
    given = _without_nulls({k: v for k, v in config.items() if k not in _UNSUPPORTED})
    manifest = _convert(given, _Manifest, "")
    _check_types(manifest.plugins)
    for section in _UNSUPPORTED:
        if config.get(section):
            raise _error(section, "is not supported; remove it")
    plugins = _build_plugins(manifest.plugins)
    used = _used_plugins(manifest.scheduling_profiles, plugins)
    chosen = [plugin for plugin, _ in used if isinstance(plugin, PickerPlugin)]
    if len(chosen) > 1:
        raise _error("schedulingProfiles[0].plugins", "a profile takes only one picker")
    return SchedulerProfile(
        filters=tuple(plugin for plugin, _ in used if isinstance(plugin, Filter)),
        scorers=tuple(WeightedScorer(p, weight) for p, weight in used if isinstance(p, Scorer)),
        picker=chosen[0] if chosen else pickers.MaxScore(),
        prefix=_prefix_settings(manifest.plugins),
    )


def _error(field: str, problem: str) -> InputError:
    return InputError(problem, subject=_KIND, field=field)


def _without_nulls(value: object, depth: int = 0) -> object:
    """In a manifest, a null field is an absent one."""
    if depth > _MAX_DEPTH:
        return value
    if isinstance(value, Mapping):
        return {k: _without_nulls(v, depth + 1) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [_without_nulls(item, depth + 1) for item in value]
    return value


def _convert(value: object, kind: type[T], field: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, *path = re.split(r" - at (?:`key` in )?`\$", str(error), maxsplit=1)
        where = (field + "".join(path).rstrip("`")).lstrip(".")
        problem = problem.replace("Invalid enum value", "Unsupported value")
        raise _error(where, problem[:1].lower() + problem[1:]) from None


def _check_types(specs: tuple[_PluginSpec, ...]) -> None:
    lacking = list(dict.fromkeys(spec.type for spec in specs if spec.type not in PLUGINS))
    if not lacking:
        return
    problem = f"unsupported plugin type{'s' if len(lacking) > 1 else ''} {', '.join(lacking)}"
    if likely := get_close_matches(lacking[0], PLUGINS, n=1, cutoff=0.85):
        problem += f"; did you mean {likely[0]}?"
    raise _error("plugins", problem)


def _parameters_field(spec: _PluginSpec) -> str:
    return f"plugins[{spec.name or spec.type}].parameters"


def _build_plugins(specs: tuple[_PluginSpec, ...]) -> dict[str, Plugin]:
    plugins: dict[str, Plugin] = {}
    for spec in specs:
        name = spec.name or spec.type
        if name in plugins:
            raise _error("plugins", f"two plugins are named {name}")
        plugins[name] = _convert(spec.parameters, PLUGINS[spec.type], _parameters_field(spec))
    return plugins


def _used_plugins(
    profiles: tuple[_ProfileSpec, ...], plugins: Mapping[str, Plugin]
) -> list[tuple[Plugin, float]]:
    """The plugins of the one profile, with their weights. With no profile, all are used."""
    if not profiles:
        return [(plugin, 1.0) for plugin in plugins.values()]
    if len(profiles) > 1:
        raise _error("schedulingProfiles", "only one profile is supported")
    for number, reference in enumerate(profiles[0].plugins):
        if reference.plugin_ref not in plugins:
            field = f"schedulingProfiles[0].plugins[{number}].pluginRef"
            raise _error(field, f"no plugin is named {reference.plugin_ref}")
    return [(plugins[each.plugin_ref], each.weight) for each in profiles[0].plugins]


def _prefix_settings(specs: tuple[_PluginSpec, ...]) -> PrefixSettings:
    """The producer's parameters, over any that are set on the scorer."""
    producers = [spec for spec in specs if spec.type == _PREFIX_PRODUCER]
    if len(producers) > 1:
        raise _error("plugins", f"only one {_PREFIX_PRODUCER} is supported")
    settings, merged = PrefixSettings(), {}
    for spec in [spec for spec in specs if spec.type == _PREFIX_SCORER] + producers:
        field = _parameters_field(spec)
        if "blockSize" in spec.parameters and "blockSizeTokens" not in spec.parameters:
            raise _error(f"{field}.blockSize", "is obsolete; set blockSizeTokens")
        merged.update(spec.parameters)
        settings = _convert(merged, PrefixSettings, field)
    return settings
