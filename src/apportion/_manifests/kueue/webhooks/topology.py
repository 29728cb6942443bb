"""The requests for a topology that Kueue's webhooks refuse."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise

import msgspec

from apportion._manifests import kinds
from apportion._manifests.jobs.job import Job
from apportion._manifests.kueue import names
from apportion._manifests.syntax import label_key

_MODES = {names.REQUIRED_TOPOLOGY, names.PREFERRED_TOPOLOGY, names.UNCONSTRAINED_TOPOLOGY}
_LEVELS = (names.REQUIRED_TOPOLOGY, names.PREFERRED_TOPOLOGY)
_SLICES = {names.SLICE_TOPOLOGY, names.SLICE_SIZE, names.SLICE_CONSTRAINTS}
_MOST_LAYERS = 3
_Problems = Iterator[tuple[str, str]]


class _Layer(msgspec.Struct):
    topology: str
    size: int


def of_job(job: Job) -> _Problems:
    # The size of these kinds' Workloads is not that of the object.
    has_size = job.obj.group_kind not in (kinds.POD, kinds.DEPLOYMENT, kinds.STATEFUL_SET)
    groups = defaultdict(list)
    for spec, template in zip(job.specs, job.templates, strict=True):
        given = template.spec.metadata.annotations or {}
        field = f"{spec.field}.metadata.annotations".lstrip(".")
        count = spec.count // job.groups if job.groups else None
        yield from _of_modes(field, given)
        if _SLICES & given.keys():
            yield from _of_slices(field, given, count if has_size else None)
        if names.POD_SET_GROUP in given and has_size and count is not None:
            levels = tuple(map(given.get, _LEVELS))
            groups[given[names.POD_SET_GROUP]].append((field, count, levels))
    for members in groups.values():
        field = f"{members[0][0]}.{names.POD_SET_GROUP}"
        if len(members) != 2 or all(count != 1 for _, count, _ in members):
            yield field, "a group is two pod sets, and one of them has a single pod"
        elif members[0][2] != members[1][2]:
            yield field, "both pod sets of a group must ask for the same topology"


def _of_modes(field: str, given: Mapping[str, str]) -> _Problems:
    if len(_MODES & given.keys()) > 1:
        yield field, "a topology is either required, preferred or unconstrained"
    for name in (*_LEVELS, names.SLICE_TOPOLOGY):
        if name in given:
            yield from _of_level(f"{field}.{name}", given[name])
    if (group := given.get(names.POD_SET_GROUP)) is not None:
        field = f"{field}.{names.POD_SET_GROUP}"
        if group.isdecimal():
            yield field, "it cannot be a number"
        if _SLICES & given.keys():
            yield field, "a pod set with slices cannot be in a group"
        if not given.keys() & _LEVELS:
            yield field, "it needs a required or preferred topology"


def _of_slices(field: str, given: Mapping[str, str], count: int | None) -> _Problems:
    if names.SLICE_CONSTRAINTS in given:
        field = f"{field}.{names.SLICE_CONSTRAINTS}"
        if len(_SLICES & given.keys()) > 1:
            yield field, f"it takes the place of {names.SLICE_TOPOLOGY} and {names.SLICE_SIZE}"
        yield from _of_layers(field, given[names.SLICE_CONSTRAINTS], count)
    elif len(_SLICES & given.keys()) == 1:
        yield field, f"{names.SLICE_TOPOLOGY} and {names.SLICE_SIZE} go together"
    else:
        text = given[names.SLICE_SIZE]
        size = int(text) if re.fullmatch(r"\+?[0-9]{1,10}", text) else 0
        yield from _of_size(f"{field}.{names.SLICE_SIZE}", size, count)


def _of_layers(field: str, text: str, count: int | None) -> _Problems:
    try:
        layers = msgspec.json.decode(text, type=list[_Layer])
    except msgspec.DecodeError:
        layers = []
    if not 1 <= len(layers) <= _MOST_LAYERS:
        yield field, f"it must be a JSON list of 1 to {_MOST_LAYERS} topologies, each with a size"
    if len({layer.topology for layer in layers}) < len(layers):
        yield field, "a topology is listed more than once"
    for layer in layers:
        yield from _of_level(field, layer.topology)
        yield from _of_size(field, layer.size, count)
    if any(inner.size > 0 and outer.size % inner.size for outer, inner in pairwise(layers)):
        yield field, "each size must divide the one before it"


def _of_size(field: str, size: int, count: int | None) -> _Problems:
    if size < 1:
        yield field, "the size of a slice must be a whole number above 0"
    elif count is not None and size > count:
        yield field, f"a slice cannot be larger than its pod set, which has {count:,} pods"


def _of_level(field: str, level: str) -> _Problems:
    for _, problem, _ in label_key(field, level):
        yield field, problem
