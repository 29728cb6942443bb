"""An llm-d EndpointPickerConfig, read into a scheduler profile."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Literal

import msgspec

from apportion._files.schema import FieldError, Raw, Schema, convert, unknown_fields
from apportion._model.errors import InputError
from apportion._route.plugins import filters, pickers, scorers
from apportion._route.plugins.interface import Filter, PickerPlugin, Plugin, Scorer
from apportion._route.prefix import PrefixSettings
from apportion._route.profile import MAX_WEIGHT, SchedulerProfile

_PREFIX_PRODUCER = "approx-prefix-cache-producer"
_PREFIX_SCORER = "prefix-cache-scorer"
_MAX_DEPTH = 16  # nothing that is read lies deeper, and a caller's dict may contain itself


class _InFlightProducer(Plugin):
    """The picker always counts what is in flight."""

    add_estimated_output_tokens: bool = False

    def check(self) -> None:
        if self.add_estimated_output_tokens:
            raise FieldError("addEstimatedOutputTokens", "is not supported")


PLUGINS: Mapping[str, type[Plugin]] = {
    "by-label": filters.ByLabel,
    "by-label-selector": filters.LabelSelectorFilter,
    "label-selector-filter": filters.LabelSelectorFilter,
    "encode-filter": filters.EncodeRole,
    "prefill-filter": filters.PrefillRole,
    "decode-filter": filters.DecodeRole,
    "prefix-cache-affinity-filter": filters.PrefixAffinity,
    "context-length-aware": scorers.ContextLength,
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


class _PluginSpec(Schema, frozen=True):
    type: str
    name: str = ""
    parameters: Raw = msgspec.field(default_factory=dict)


class _Reference(Schema, frozen=True):
    plugin_ref: str
    weight: float = 1.0


class _ProfileSpec(Schema, frozen=True):
    name: str = ""
    plugins: tuple[_Reference, ...] = ()


class _Manifest(Schema, frozen=True):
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
    try:
        return _read_profile(_plain(config))
    except FieldError as error:
        raise InputError(error.problem, subject="EndpointPickerConfig", field=error.field) from None


def _read_profile(config: Any) -> SchedulerProfile:
    manifest = convert(config, _Manifest, "")
    for error in sorted(unknown_fields(config, _Manifest, ""), key=lambda each: each.field):
        if error.field not in _UNSUPPORTED:
            raise FieldError(error.field, error.problem.replace(", ignored", ""))
    _check_types(manifest.plugins)
    for section in _UNSUPPORTED:
        if config.get(section):
            raise FieldError(section, "is not supported; remove it")
    used = _used_plugins(manifest)
    chosen = [plugin for plugin, _ in used if isinstance(plugin, PickerPlugin)]
    if len(chosen) > 1:
        raise FieldError("schedulingProfiles[0].plugins", "a profile takes only one picker")
    return SchedulerProfile(
        filters=tuple(plugin for plugin, _ in used if isinstance(plugin, Filter)),
        scorers=tuple((plugin, weight) for plugin, weight in used if isinstance(plugin, Scorer)),
        picker=chosen[0] if chosen else pickers.MaxScore(),
        prefix=_prefix_settings(manifest.plugins),
    )


def _plain(value: object, depth: int = 0) -> object:
    """The value in dicts and lists, without the null fields, which count as absent."""
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, Mapping):
        return {str(k): _plain(v, depth + 1) for k, v in value.items() if v is not None}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    return value


def _check_types(specs: tuple[_PluginSpec, ...]) -> None:
    lacking = list(dict.fromkeys(spec.type for spec in specs if spec.type not in PLUGINS))
    if not lacking:
        return
    problem = f"unsupported plugin type{'s' if len(lacking) > 1 else ''} {', '.join(lacking)}"
    if likely := get_close_matches(lacking[0], PLUGINS, n=1, cutoff=0.85):
        problem += f"; did you mean {likely[0]}?"
    raise FieldError("plugins", problem)


def _build_plugins(specs: tuple[_PluginSpec, ...]) -> dict[str, Plugin]:
    plugins: dict[str, Plugin] = {}
    for spec in specs:
        name = spec.name or spec.type
        if name in plugins:
            raise FieldError("plugins", f"two plugins are named {name}")
        field = f"plugins[{name}].parameters"
        plugins[name] = convert(spec.parameters, PLUGINS[spec.type], field)
        try:
            plugins[name].check()
        except FieldError as error:
            raise FieldError(f"{field}.{error.field}", error.problem) from None
    return plugins


def _used_plugins(manifest: _Manifest) -> list[tuple[Plugin, float]]:
    """The plugins of the one profile, with their weights. With no profile, all are used."""
    plugins, profiles = _build_plugins(manifest.plugins), manifest.scheduling_profiles
    if not profiles:
        return [(plugin, 1.0) for plugin in plugins.values()]
    if len(profiles) > 1:
        raise FieldError("schedulingProfiles", "only one profile is supported")
    for number, reference in enumerate(profiles[0].plugins):
        field = f"schedulingProfiles[0].plugins[{number}]"
        if reference.plugin_ref not in plugins:
            raise FieldError(f"{field}.pluginRef", f"no plugin is named {reference.plugin_ref}")
        if not abs(reference.weight) <= MAX_WEIGHT:
            raise FieldError(f"{field}.weight", f"expected a number within ±{MAX_WEIGHT:g}")
    return [(plugins[each.plugin_ref], each.weight) for each in profiles[0].plugins]


def _prefix_settings(specs: tuple[_PluginSpec, ...]) -> PrefixSettings:
    """The producer's parameters, over any that are set on the scorer."""
    producers = [spec for spec in specs if spec.type == _PREFIX_PRODUCER]
    if len(producers) > 1:
        raise FieldError("plugins", f"only one {_PREFIX_PRODUCER} is supported")
    settings, merged = PrefixSettings(), {}
    for spec in [spec for spec in specs if spec.type == _PREFIX_SCORER] + producers:
        field = f"plugins[{spec.name or spec.type}].parameters"
        if "blockSize" in spec.parameters and "blockSizeTokens" not in spec.parameters:
            raise FieldError(f"{field}.blockSize", "is obsolete; set blockSizeTokens")
        merged.update(spec.parameters)
        settings = convert(merged, PrefixSettings, field)
    return settings
