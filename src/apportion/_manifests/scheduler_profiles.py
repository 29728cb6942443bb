"""The profiles of a KubeSchedulerConfiguration."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from apportion._files.schema import Count, Raw, Schema, likely
from apportion._manifests.objects import ALL_WORK, Object
from apportion._manifests.pods import constraints, preferences
from apportion._manifests.pods.spec import NodeAffinity, PodSpec, Spread
from apportion._manifests.values import read_node_terms
from apportion._model.errors import InputWarning
from apportion._model.frozen import FrozenMap
from apportion._model.kube_scheduler import DEFAULT_WEIGHTS, DYNAMIC_RESOURCES, Profile, ScoringType
from apportion._model.pods import DEFAULT_SCHEDULER

_Percent = Annotated[int, Meta(ge=0, le=100)]
_PREEMPTION = "DefaultPreemption"
# The default plugins that score nothing here, or whose filter holds whatever the profile says.
_FILTERS = (
    *("TaintToleration", "NodeAffinity", "InterPodAffinity", "PodTopologySpread", "NodePorts"),
    *("NodeResourcesFit", "NodeUnschedulable", "NodeName", "NodeVolumeLimits", "VolumeBinding"),
    *("VolumeRestrictions", "VolumeZone", DYNAMIC_RESOURCES, "SchedulingGates"),
)
_KNOWN = {*DEFAULT_WEIGHTS, *_FILTERS, _PREEMPTION, "PrioritySort", "DefaultBinder"}


class _Weighted(Schema, frozen=True):
    name: str
    weight: Count = 0


class _PluginSet(Schema, frozen=True):
    enabled: tuple[_Weighted, ...] = ()
    disabled: tuple[_Weighted, ...] = ()

    def applied_to(self, weights: dict[str, int]) -> dict[str, int]:
        """The plugins that are on. One that is enabled with no weight has 1."""
        off = {each.name for each in self.disabled}
        kept = {} if "*" in off else {n: w for n, w in weights.items() if n not in off}
        return kept | {each.name: each.weight or 1 for each in self.enabled}


class _PluginConfig(Schema, frozen=True):
    name: str
    args: Raw | None = None


class _Profile(Schema, frozen=True):
    scheduler_name: str = DEFAULT_SCHEDULER
    plugins: dict[str, _PluginSet] | None = None
    plugin_config: tuple[_PluginConfig, ...] = ()


class _Configuration(Schema, frozen=True):
    profiles: tuple[_Profile, ...] = ()
    extenders: tuple[Any, ...] = ()


class _Point(Schema, frozen=True):
    utilization: _Percent = 0
    score: Annotated[int, Meta(ge=0, le=10)] = 0


class _Ratio(Schema, frozen=True):
    shape: tuple[_Point, ...] = ()


class _ScoringStrategy(Schema, frozen=True):
    type: ScoringType = "LeastAllocated"
    resources: tuple[_Weighted, ...] = ()
    requested_to_capacity_ratio: _Ratio = _Ratio()


class _FitArgs(Schema, frozen=True):
    scoring_strategy: _ScoringStrategy = _ScoringStrategy()
    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()


class _BalancedArgs(Schema, frozen=True):
    resources: tuple[_Weighted, ...] = ()


class _NodeAffinityArgs(Schema, frozen=True):
    added_affinity: NodeAffinity = NodeAffinity()


class _InterPodArgs(Schema, frozen=True):
    hard_pod_affinity_weight: _Percent = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class _SpreadArgs(Schema, frozen=True):
    defaulting_type: Literal["System", "List"] = "System"
    default_constraints: tuple[Spread, ...] = ()


def read_profiles(obj: Object, warnings: list[InputWarning]) -> dict[str, Profile]:
    """By scheduler name."""
    configuration, profiles = obj.decode(_Configuration), {}
    unmodelled = []
    if configuration.extenders:
        unmodelled.append(("extenders", "not modelled; nodes are chosen without them"))
    for index, spec in enumerate(configuration.profiles):
        field = f"profiles[{index}]"
        if spec.scheduler_name in profiles:
            raise obj.error(f"{field}.schedulerName", "expected each profile to have its own name")
        profile = _with_plugins(spec.plugins or {})
        unmodelled += ((f"{field}.plugins.{at}", text) for at, text in _unmodelled(spec))
        for nth, each in enumerate(spec.plugin_config):
            if read := _ARGUMENTS.get(each.name):
                profile = read(profile, obj, f"{field}.pluginConfig[{nth}].args")
            elif each.name not in _KNOWN:
                unmodelled.append((f"{field}.pluginConfig[{nth}]", _unknown(each.name)))
        profiles[spec.scheduler_name] = profile
    warnings += (obj.undecided(*each, stage="pack", on=ALL_WORK) for each in unmodelled)
    return profiles


def _with_plugins(points: dict[str, _PluginSet]) -> Profile:
    everywhere, score, post_filter = (
        points.get(name, _PluginSet()) for name in ("multiPoint", "score", "postFilter")
    )
    enabled = everywhere.applied_to(
        {**DEFAULT_WEIGHTS, _PREEMPTION: 1, DYNAMIC_RESOURCES: Profile().subrequest_weight}
    )
    scoring = score.applied_to(enabled)
    weights = FrozenMap({name: scoring[name] for name in DEFAULT_WEIGHTS if name in scoring})
    preempts = _PREEMPTION in post_filter.applied_to(enabled)
    return Profile(weights, preempts=preempts, subrequest_weight=scoring.get(DYNAMIC_RESOURCES, 0))


def _unmodelled(spec: _Profile) -> Iterator[tuple[str, str]]:
    for point, plugins in sorted((spec.plugins or {}).items()):
        names = [each.name for each in plugins.enabled]
        yield from ((f"{point}.enabled", _unknown(name)) for name in names if name not in _KNOWN)
        for each in plugins.disabled if point in ("multiPoint", "preFilter", "filter") else ():
            if each.name in ("*", *_FILTERS) and each.name not in names:
                yield f"{point}.disabled", f"not modelled; the filter of {each.name} still applies"


def _unknown(plugin: str) -> str:
    return f"{plugin[:60]} is not modelled, so nodes are chosen without it{likely(plugin, _KNOWN)}"


def _fit(profile: Profile, obj: Object, field: str) -> Profile:
    args = obj.decode(_FitArgs, field)
    strategy = args.scoring_strategy
    shape = tuple((p.utilization, p.score * 10) for p in strategy.requested_to_capacity_ratio.shape)
    steps = [utilization for utilization, _ in shape]
    if strategy.type == "RequestedToCapacityRatio" and (not steps or steps != sorted(set(steps))):
        field += ".scoringStrategy.requestedToCapacityRatio.shape"
        raise obj.error(field, "expected at least one point, in order of rising utilization")
    resources = tuple((each.name, each.weight or 1) for each in strategy.resources)
    return replace(
        profile,
        scoring=strategy.type,
        resources=resources or profile.resources,
        shape=shape,
        ignored_resources=args.ignored_resources,
        ignored_groups=args.ignored_resource_groups,
    )


def _balanced(profile: Profile, obj: Object, field: str) -> Profile:
    names = tuple(each.name for each in obj.decode(_BalancedArgs, field).resources)
    return replace(profile, balanced=names or profile.balanced)


def _node_affinity(profile: Profile, obj: Object, field: str) -> Profile:
    added = obj.decode(_NodeAffinityArgs, field).added_affinity
    required, preferred = read_node_terms(added.required), preferences.node_terms(added)
    return replace(profile, added_affinity=required, added_preferences=preferred)


def _inter_pod(profile: Profile, obj: Object, field: str) -> Profile:
    args = obj.decode(_InterPodArgs, field)
    weight, ignores = args.hard_pod_affinity_weight, args.ignore_preferred_terms_of_existing_pods
    return replace(profile, hard_affinity_weight=weight, ignores_others_terms=ignores)


def _spread(profile: Profile, obj: Object, field: str) -> Profile:
    args = obj.decode(_SpreadArgs, field)
    if args.defaulting_type == "System":
        return profile
    spec = PodSpec(topology_spread_constraints=args.default_constraints)
    soft, hard = constraints.spread(spec, {}, "ScheduleAnyway"), constraints.spread(spec, {})
    return replace(profile, default_spread=soft, default_hard_spread=hard)


_ARGUMENTS: dict[str, Callable[[Profile, Object, str], Profile]] = {
    "NodeResourcesFit": _fit,
    "NodeResourcesBalancedAllocation": _balanced,
    "NodeAffinity": _node_affinity,
    "InterPodAffinity": _inter_pod,
    "PodTopologySpread": _spread,
}
