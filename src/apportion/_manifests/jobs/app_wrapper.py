"""AppWrapper, which wraps jobs of the other kinds."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from apportion._files.schema import Count, Raw, Schema
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.integration import Integration, PodSetSpec, as_child, by_state
from apportion._manifests.kueue import names
from apportion._manifests.objects import GroupKind, Metadata, Object, group_of

_Kinds = Mapping[GroupKind, Integration]


class _DeclaredPods(Schema, frozen=True):
    path: str
    replicas: Count = 1


class _Wrapped(Schema, frozen=True):
    api_version: str = ""
    kind: str = ""
    metadata: Metadata = Metadata()


class _Component(Schema, frozen=True):
    template: _Wrapped = _Wrapped()
    pod_sets: tuple[_DeclaredPods, ...] = ()


class _AppWrapper(Schema, frozen=True):
    components: tuple[_Component, ...] = ()


def _pod_sets(others: _Kinds, obj: Object, field: str, env: Environment) -> Sequence[PodSetSpec]:
    wrapped = [
        pod_set
        for index, component in enumerate(obj.decode(_AppWrapper, field).components)
        for pod_set in _component_pod_sets(
            others, obj, f"{field}.components[{index}]", component, env
        )
    ]
    return [
        replace(pod_set, name=f"{obj.name}-{index}", min_count=None)
        for index, pod_set in enumerate(wrapped)
    ]


def _component_pod_sets(
    others: _Kinds, obj: Object, field: str, spec: _Component, env: Environment
) -> Iterator[PodSetSpec]:
    """The pods that a component declares, or else those that its kind is known to have."""
    for index, declared in enumerate(spec.pod_sets):
        path = f"{field}.{declared.path}"
        if not re.fullmatch(r"template[\w.\[\]-]*", declared.path) or obj.at(path) is None:
            problem = "expected the path of a pod template, such as template.spec.template"
            raise obj.error(f"{field}.podSets[{index}].path", problem)
        yield PodSetSpec("", declared.replicas, obj.at(path), path)
    kind = (group_of(spec.template.api_version), spec.template.kind)
    if not spec.pod_sets and kind in others:
        yield from others[kind].pod_sets(obj, f"{field}.template.spec", env)


def _queued_children(obj: Object) -> Iterator[Raw]:
    wrapped = [each.template for each in obj.decode(_AppWrapper, "spec").components]
    if any(names.QUEUE in each.metadata.labels for each in wrapped):
        for index, each in enumerate(wrapped):
            raw = obj.decode(Raw, f"spec.components[{index}].template")
            yield as_child(obj, raw, each.metadata.name or f"{obj.name}-{index}")


def integrations(others: _Kinds) -> _Kinds:
    return {
        ("workload.codeflare.dev", "AppWrapper"): Integration(
            "workload.codeflare.dev/appwrapper",
            partial(_pod_sets, others),
            ("spec.components",),
            finished=by_state("status.phase", "Succeeded", "Failed"),
            queued_children=_queued_children,
            suspend="spec.suspend",
            name_label="workload.codeflare.dev/appwrapper",
        )
    }
