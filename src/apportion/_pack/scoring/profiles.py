"""A pod as its profile of kube-scheduler sees it."""

from msgspec import Struct
from msgspec.structs import replace

from apportion._model.frozen import FrozenMap
from apportion._model.kube_scheduler import (
    DYNAMIC_RESOURCES,
    SYSTEM_SPREAD,
    Profile,
    SchedulerSettings,
)
from apportion._model.pods import DEFAULT_SCHEDULER, PodRequirements, PodTemplate
from apportion._model.quantities import Amounts
from apportion._model.selectors import NodeTerm, Selector

_DEFAULT = Profile()


class ProfiledPod(Struct, frozen=True, eq=False):
    template: PodTemplate  # with what the profile adds, and without the requests that it ignores
    profile: Profile
    profile_name: str  # empty for kube-scheduler's own default
    has_system_spread: bool  # under which a node need not have every topology key


def profiled(template: PodTemplate, settings: SchedulerSettings) -> ProfiledPod:
    """A pod that names no profile, and is planned as if it did, gets the default one."""
    names = template.scheduler, DEFAULT_SCHEDULER
    name = next((each for each in names if each in settings.profiles), "")
    profile = settings.profiles.get(name, _DEFAULT)
    preferences, has_system_spread = template.preferences, False
    has_own_spread = template.spread or preferences.spread
    if not has_own_spread and (selector := _spread_selector(template, settings)):
        has_system_spread = profile.default_spread is None
        soft, hard = (
            tuple(replace(each, selector=selector) for each in constraints)
            for constraints in (
                SYSTEM_SPREAD if profile.default_spread is None else profile.default_spread,
                profile.default_hard_spread,
            )
        )
        template = replace(template, spread=hard, preferences=replace(preferences, spread=soft))
    if profile.added_affinity or profile.ignored_resources or profile.ignored_groups:
        template = replace(template, requirements=_required(template.requirements, profile))
    claims = template.requirements.resource_claims
    if claims and profile.subrequest_weight and any(each.spec.has_subrequests for each in claims):
        weights = FrozenMap(profile.weights | {DYNAMIC_RESOURCES: profile.subrequest_weight})
        profile = replace(profile, weights=weights)
    return ProfiledPod(template, profile, name, has_system_spread)


def _spread_selector(template: PodTemplate, settings: SchedulerSettings) -> Selector | None:
    """What its controller and all of its Services select."""
    services = settings.services.get(template.namespace, ()) if template.labels else ()
    selectors = [each for each in services if each.matches(template.labels)]
    selectors += [template.controller] if template.controller else []
    requirements = dict.fromkeys(each for selector in selectors for each in selector.requirements)
    return Selector(tuple(requirements)) if requirements else None


def _required(pod: PodRequirements, profile: Profile) -> PodRequirements:
    def is_ignored(name: str) -> bool:
        group, slash, _ = name.partition("/")
        return bool(slash) and (
            name in profile.ignored_resources or group in profile.ignored_groups
        )

    requests = Amounts(each for each in pod.requests.items() if not is_ignored(each[0]))
    own, added = pod.claim.affinity, profile.added_affinity
    both = tuple(_both(one, other) for one in own for other in added)
    return replace(pod, requests=requests, claim=replace(pod.claim, affinity=both or own or added))


def _both(one: NodeTerm, other: NodeTerm) -> NodeTerm:
    if NodeTerm() in (one, other):
        return NodeTerm()  # it matches no node
    return NodeTerm(
        Selector(one.labels.requirements + other.labels.requirements),
        Selector(one.fields.requirements + other.fields.requirements),
    )
