"""AppWrapper, which wraps jobs of the other kinds."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from apportion._files.schema import Count, Raw, Schema
from apportion._manifests.environment import Environment
from apportion._manifests.jobs.integration import (
    Finished,
    Integration,
    PodSetSpec,
    always,
    as_child,
    by_state,
    has_condition,
)
from apportion._manifests.jobs.pod_set_info import PodSetInfo
from apportion._manifests.kueue import names
from apportion._manifests.objects import GroupKind, Metadata, Object, group_of
from apportion._manifests.patches import Patch, with_value

_Kinds = Mapping[GroupKind, Integration]
_RANK_ANNOTATIONS = {
    "workload.codeflare.dev.appwrapper/tas-pod-index-label": "podIndexLabel",
    "workload.codeflare.dev.appwrapper/tas-sub-group-index-label": "subGroupIndexLabel",
    "workload.codeflare.dev.appwrapper/tas-sub-group-count": "subGroupCount",
}
# Kueue keeps only these of a wrapped container, and compares them with its Workload's.
_CONTAINER_FIELDS = (
    *("name", "image", "command", "args", "resources", "securityContext", "imagePullPolicy"),
    *("terminationMessagePath", "terminationMessagePolicy"),
)
_by_phase = by_state("status.phase", "Succeeded", "Failed")
_has_resources = has_condition("ResourcesDeployed")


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
        ranks = _ranks(obj, f"{field}.podSets[{index}].annotations")
        yield PodSetSpec("", declared.replicas, obj.at(path), path, ranks=ranks)
    kind = (group_of(spec.template.api_version), spec.template.kind)
    if not spec.pod_sets and kind in others:
        yield from others[kind].pod_sets(obj, f"{field}.template.spec", env)


def _ranks(obj: Object, field: str) -> Raw:
    given = obj.get(dict[str, str], field, dict[str, str]()).items()
    ranks: Raw = {_RANK_ANNOTATIONS[name]: v for name, v in given if name in _RANK_ANNOTATIONS}
    count = ranks.pop("subGroupCount", "")
    return ranks | ({"subGroupCount": int(count)} if re.fullmatch("[0-9]{1,9}", count) else {})


def _queued_children(obj: Object) -> Iterator[Raw]:
    wrapped = [each.template for each in obj.decode(_AppWrapper, "spec").components]
    if any(names.QUEUE in each.metadata.labels for each in wrapped):
        for index, each in enumerate(wrapped):
            raw = obj.decode(Raw, f"spec.components[{index}].template")
            yield as_child(obj, raw, each.metadata.name or f"{obj.name}-{index}")


def _finished(obj: Object) -> Finished | None:
    """One that has failed keeps its quota until its resources have been deleted."""
    finished = _by_phase(obj)
    return None if finished and finished.reason == "Failed" and _has_resources(obj) else finished


def _workload_pod_set(written: Raw) -> Raw:
    spec = written["template"]["spec"]
    lists = {n: [*map(_container, spec[n])] for n in ("initContainers", "containers") if n in spec}
    return with_value(written, "template.spec", spec | lists)


def _container(given: Raw) -> Raw:
    name, _, digest = str(given.get("image", "")).rpartition("/")[2].partition("@")
    tag = name.partition(":")[2] or ("latest" if name and not digest else "")
    defaults = {
        "imagePullPolicy": "Always" if tag == "latest" else "IfNotPresent",
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
    }
    return defaults | {field: given[field] for field in _CONTAINER_FIELDS if given.get(field)}


class _Wrapper(Integration, frozen=True):
    """Its templates cannot change. Its operator adds each component's `podSetInfos` to them."""

    def start(self, obj: Object, specs: Sequence[PodSetSpec], infos: Sequence[PodSetInfo]) -> Patch:
        components = _without_infos(obj)
        for spec, info in zip(specs, infos, strict=True):
            info.merge_into(spec.template)  # raises on a conflict
            added = info.merge_into({})
            index = int(re.findall("[0-9]+", spec.field)[0])
            components[index].setdefault("podSetInfos", []).append(
                added["metadata"] | added["spec"]
            )
        return Patch({"spec": {"suspend": False, "components": components}})

    def has_pod_set_info(self, obj: Object, specs: Sequence[PodSetSpec]) -> bool:
        return any(each.get("podSetInfos") for each in obj.at("spec.components") or ())

    def _restored(
        self, obj: Object, raw: Raw, specs: Sequence[PodSetSpec], workload: Object | None
    ) -> Raw:
        return with_value(raw, "spec.components", _without_infos(obj))


def _without_infos(obj: Object) -> list[Raw]:
    components = obj.at("spec.components")
    return [{name: v for name, v in each.items() if name != "podSetInfos"} for each in components]


def integrations(others: _Kinds) -> _Kinds:
    return {
        ("workload.codeflare.dev", "AppWrapper"): _Wrapper(
            "workload.codeflare.dev/appwrapper",
            partial(_pod_sets, others),
            ("spec.components",),
            finished=_finished,
            ready=has_condition("PodsReady"),
            active=has_condition("QuotaReserved"),
            ending=_by_phase,
            staged=always,
            workload_pod_set=_workload_pod_set,
            manager="workload.codeflare.dev/appwrapper-controller",
            queued_children=_queued_children,
            suspend="spec.suspend",
            name_label="workload.codeflare.dev/appwrapper",
        )
    }
