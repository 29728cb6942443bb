"""The resources that each stage follows."""

import logging
from collections.abc import Iterable, Mapping

from msgspec import Struct

from apportion._engine import STAGES
from apportion._kube.client import Client
from apportion._kube.resources import Resource
from apportion._manifests import kinds
from apportion._manifests.jobs.adapters import JOB, REPLICA_SET, STATEFUL_SET
from apportion._manifests.objects import GroupKind
from apportion._model.errors import InputError

log = logging.getLogger(__name__)


OWNERS = (JOB, REPLICA_SET, STATEFUL_SET)

_CRDS = {
    "admit": {
        kinds.CLUSTER_QUEUE: "clusterqueues",
        kinds.LOCAL_QUEUE: "localqueues",
        kinds.FLAVOR: "resourceflavors",
        kinds.WORKLOAD: "workloads",
    },
    "place": {kinds.CLUSTER: "clusters", kinds.BINDINGS[0]: "resourcebindings"},
    "pack": {},
}
_PODS_ON_NODES = (kinds.NAMESPACE, kinds.NODE, kinds.POD, kinds.VOLUME, kinds.VOLUME_CLAIM)
_FOLLOWED = {
    "admit": (
        *(*kinds.QUEUE_SETTINGS, kinds.WORKLOAD, kinds.WORKLOAD_PRIORITY_CLASS, kinds.CONFIG_MAP),
        *(*_PODS_ON_NODES, kinds.LIMIT_RANGE, kinds.RUNTIME_CLASS, kinds.PRIORITY_CLASS, JOB),
    ),
    "place": (kinds.CLUSTER, *kinds.BINDINGS),
    "pack": (*_PODS_ON_NODES, *OWNERS),
}


class Sources(Struct, frozen=True):
    stages: tuple[str, ...]
    resources: Mapping[GroupKind, Resource]


async def find_sources(client: Client, asked: tuple[str, ...] | None) -> Sources:
    """A stage that lacks a CRD is an error if it was asked for, and is otherwise left out."""
    served = await client.discover({group for group, _ in _followed(STAGES)})
    stages, problems = [], []
    for stage in asked or STAGES:
        needed = _CRDS[stage].items()
        if missing := [f"{plural}.{kind[0]}" for kind, plural in needed if kind not in served]:
            problems.append(
                f"the {stage} stage needs CRDs that the cluster lacks: {', '.join(missing)}"
            )
        else:
            stages.append(stage)
    if asked and problems:
        raise InputError("; ".join(problems))
    for problem in problems:
        log.warning(f"{problem}; running without it")
    return Sources(
        tuple(stages), {kind: served[kind] for kind in _followed(stages) if kind in served}
    )


def _followed(stages: Iterable[str]) -> list[GroupKind]:
    return [kind for stage in stages for kind in _FOLLOWED[stage]]
