"""An InferencePool on an API server: its ready Pods, and the priorities of its objectives."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Annotated, NoReturn

from msgspec import Meta, Struct

from apportion._files.schema import FieldError, Raw, Schema, convert
from apportion._kube.client import KubeClient, Selection, connect, only
from apportion._kube.errors import Forbidden, KubeError
from apportion._kube.informer import Informer
from apportion._kube.kubeconfig import find_connection
from apportion._kube.resources import PODS, ApiResource, Key
from apportion._kube.tasks import first_of, until
from apportion._model.errors import InputError
from apportion._proxy.settings import Address, EndpointSpec, PoolSettings

log = logging.getLogger(__name__)

_GROUP = "inference.networking.k8s.io"
# Of two objectives with one name, that of the later group counts.
_OBJECTIVE_GROUPS = ("inference.networking.x-k8s.io", "llm-d.ai")
_ACTIVE_PORTS = ("llm-d.ai/active-ports", f"{_GROUP}/active-ports")
_DISCOVERY_SECONDS = 30.0


class _Selector(Schema, frozen=True):
    match_labels: Annotated[dict[str, str], Meta(min_length=1)]


class _Port(Schema, frozen=True):
    number: Annotated[int, Meta(ge=1, le=65535)]


class _PoolSpec(Schema, frozen=True):
    selector: _Selector
    target_ports: Annotated[list[_Port], Meta(min_length=1)]


class _PoolRef(Schema, frozen=True):
    name: str
    group: str = _GROUP


class _ObjectiveSpec(Schema, frozen=True):
    priority: int | None = None
    pool_ref: _PoolRef | None = None
    pool_refs: list[_PoolRef] | None = None


class _ReadyPod(Struct, frozen=True):
    ip: str
    labels: dict[str, str]
    active_ports: frozenset[str] | None


class InferencePool:
    """While the API server cannot be reached, the last Pods and objectives stay."""

    def __init__(self, settings: PoolSettings) -> None:
        """Raises InputError."""
        self.synced = False  # the pool exists, and its Pods have been listed
        self.changed = asyncio.Event()
        self._key = Key(settings.namespace, settings.name)
        self._connection = find_connection(settings.kubeconfig, settings.context)
        self._spec: _PoolSpec | None = None
        self._selector_changed = asyncio.Event()
        self._pods: dict[str, _ReadyPod] = {}
        self._objectives: dict[str, dict[str, int]] = {group: {} for group in _OBJECTIVE_GROUPS}

    def specs(self) -> list[EndpointSpec]:
        """An endpoint for each target port of each ready Pod."""
        ports = [port.number for port in self._spec.target_ports] if self._spec else []
        return [
            EndpointSpec(
                f"{name}-rank-{rank}",
                Address(False, pod.ip, port, "", pod.ip),
                pod.labels,
                rank=rank,
                namespace=self._key.namespace,
            )
            for name, pod in sorted(self._pods.items())
            for rank, port in enumerate(ports)
            if pod.active_ports is None or str(port) in pod.active_ports
        ]

    def priorities(self) -> dict[str, int]:
        return {name: each for group in self._objectives.values() for name, each in group.items()}

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Enters once all is listed. Raises InputError if the server or our rights forbid that."""
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(connect(self._connection, patience=5))
            try:
                informers = [await self._pool_informer(client), *await self._discover(client, ())]
            except KubeError as error:
                hint = "; deploy/gateway/endpoint-picker.yaml has the Role" * isinstance(
                    error, Forbidden
                )
                raise InputError(f"{error}{hint}", field="--pool") from None
            jobs = [each.run() for each in informers]
            jobs += [self._follow_pods(client), self._await_new_kinds(client, informers)]
            task = asyncio.create_task(first_of(*jobs))
            stack.push_async_callback(asyncio.wait, [task])
            stack.callback(task.cancel)
            if self._spec is None:
                log.warning("waiting for the InferencePool %s", self._key)
            await until(lambda: self.synced or self._spec is None, _DISCOVERY_SECONDS)
            yield

    async def _pool_informer(self, client: KubeClient) -> Informer:
        served = {each.kind: each for each in await client.served(_GROUP, "v1")}
        if "InferencePool" not in served:
            raise KubeError(f"the cluster has no InferencePool of {_GROUP}/v1; install its CRD")
        informer = Informer(client, served["InferencePool"], self._pool_changed, only(self._key))
        await informer.sync()
        if not await client.may_list(PODS, Selection(self._key.namespace)):
            raise Forbidden(403, f"no permission to list the Pods of {self._key.namespace}")
        return informer

    async def _discover(self, client: KubeClient, known: tuple[ApiResource, ...]) -> list[Informer]:
        """Informers, already listed, for the kinds of objective that are not yet `known`."""
        informers, here = [], Selection(self._key.namespace)
        for (group, kind), resource in (await client.discover(_OBJECTIVE_GROUPS)).items():
            if kind == "InferenceObjective" and group not in {each.group for each in known}:
                on_change = partial(self._objective_changed, self._objectives[group])
                informers.append(Informer(client, resource, on_change, here))
            elif (
                kind == "InferenceModelRewrite"
                and not known
                and await client.may_list(resource, here)
            ):
                informers.append(Informer(client, resource, self._rewrite_changed, here))
        for informer in informers:
            await informer.sync()
        return informers

    async def _await_new_kinds(self, client: KubeClient, informers: list[Informer]) -> NoReturn:
        """The objectives' CRD may be installed later."""
        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.sleep(_DISCOVERY_SECONDS)
                known = tuple(each.resource for each in informers)
                try:
                    added = await self._discover(client, known)
                except KubeError as error:
                    log.warning("cannot look for InferenceObjectives: %s", error)
                    continue
                informers += added
                for informer in added:
                    group.create_task(informer.run())

    async def _follow_pods(self, client: KubeClient) -> NoReturn:
        while True:
            self._selector_changed.clear()
            if self._spec is None:
                self._pods, self.synced = {}, False
                self.changed.set()
                await self._selector_changed.wait()
            else:
                watching = self._watch_pods(client, self._spec.selector)
                await first_of(watching, self._selector_changed.wait())

    async def _watch_pods(self, client: KubeClient, selector: _Selector) -> None:
        """The former selector's Pods serve until this one's are listed."""
        pods: dict[str, _ReadyPod] = {}
        labels = ",".join(f"{key}={value}" for key, value in selector.match_labels.items())
        selection = Selection(self._key.namespace, labels=labels)
        informer = Informer(client, PODS, partial(self._pod_changed, pods), selection)
        async with asyncio.TaskGroup() as group:
            group.create_task(informer.run())
            await until(lambda: informer.current)
            self._pods, self.synced = pods, True
            self.changed.set()

    def _pool_changed(self, key: Key, pool: Raw | None) -> None:
        former = self._spec
        if pool is None or pool["metadata"].get("deletionTimestamp"):
            log.warning("the InferencePool %s is deleted", key)
            self._spec = None
        else:
            try:
                self._spec = convert(pool.get("spec"), _PoolSpec, "spec")
            except FieldError as error:
                log.warning("ignoring InferencePool %s: %s: %s", key, error.field, error.problem)
        if (former and former.selector) != (self._spec and self._spec.selector):
            self._selector_changed.set()
        self.changed.set()

    def _pod_changed(self, pods: dict[str, _ReadyPod], key: Key, pod: Raw | None) -> None:
        former = pods.pop(key.name, None)
        if ready := pod and _if_ready(pod):
            pods[key.name] = ready
        if pods.get(key.name) != former:
            self.changed.set()

    def _objective_changed(self, group: dict[str, int], key: Key, objective: Raw | None) -> None:
        group.pop(key.name, None)
        self.changed.set()
        if objective is None or objective["metadata"].get("deletionTimestamp"):
            return
        try:
            spec = convert(objective.get("spec"), _ObjectiveSpec, "spec")
        except FieldError as error:
            log.warning("ignoring InferenceObjective %s: %s: %s", key, error.field, error.problem)
            return
        if _PoolRef(self._key.name) in (spec.pool_ref, *(spec.pool_refs or ())):
            group[key.name] = spec.priority or 0
        elif "poolSelector" in objective["spec"]:
            log.warning("ignoring InferenceObjective %s: poolSelector is not supported", key)

    def _rewrite_changed(self, key: Key, rewrite: Raw | None) -> None:
        if rewrite and rewrite.get("spec", {}).get("poolRef", {}).get("name") == self._key.name:
            log.warning("ignoring InferenceModelRewrite %s: models are not rewritten", key)


def _if_ready(pod: Raw) -> _ReadyPod | None:
    metadata, status = pod["metadata"], pod.get("status", {})
    conditions = {each["type"]: each["status"] for each in status.get("conditions", ())}
    if conditions.get("Ready") != "True" or "deletionTimestamp" in metadata:
        return None
    annotations = metadata.get("annotations", {})
    listed = next((annotations[name] for name in _ACTIVE_PORTS if name in annotations), None)
    ports = None if listed is None else frozenset(map(str.strip, listed.split(",")))
    ip = status.get("podIP")
    return _ReadyPod(ip, metadata.get("labels", {}), ports) if ip else None
