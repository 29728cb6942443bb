"""Giving claims their volumes, once their Pods have nodes and before those are bound."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from apportion._controller.reconcilers.context import Context
from apportion._controller.writes.writer import StaleObject
from apportion._files.schema import Raw
from apportion._manifests import kinds
from apportion._manifests.objects import Object, Ref
from apportion._manifests.pods.storage import PersistentVolume, Terms
from apportion._manifests.pods.volumes import SELECTED_NODE, VolumeOptions

Pairs = Sequence[tuple[Object, str]]  # Pods and their nodes

_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
_TIMEOUT_SECONDS = 600  # as kube-scheduler's
_POLL_SECONDS = 0.25


class VolumeBindingFailed(Exception):
    """The Pods must be scheduled again."""


@dataclass(eq=False)
class _Need:
    """A claim that a Pod must have on a node."""

    pod: Object
    node: str
    claim: Ref
    is_ephemeral: bool
    has_selected: bool = False

    def failure(self, problem: str) -> VolumeBindingFailed:
        return VolumeBindingFailed(f"claim {self.claim[3]} {problem}")


class VolumeBinder:
    """A claim takes the smallest free volume that its node can reach, or else has one made there.

    The rest is up to Kubernetes' volume controller and the provisioner.
    """

    def __init__(self, context: Context) -> None:
        self._writer, self._store = context.writer, context.sync.store
        self._config = context.sync.config
        self._chosen: dict[str, Ref] = {}  # by volume, the claim whose reference is being written

    def has_unbound_claims(self, pairs: Pairs) -> bool:
        claims = (self._store.get(need.claim) for need in _needs(pairs))
        return not all(claim and claim.at("spec.volumeName") for claim in claims)

    async def until_bound(self, pairs: Pairs) -> None:
        """Raises VolumeBindingFailed or WriteRefused. What has been written is not undone."""
        needs, deadline = list(_needs(pairs)), time.monotonic() + _TIMEOUT_SECONDS
        while unbound := [need for need in needs if not self._is_bound(need)]:
            if time.monotonic() > deadline:
                raise unbound[0].failure(f"got no volume in {_TIMEOUT_SECONDS // 60} minutes")
            choices = [(found, need) for need in unbound if (found := self._options(need))]
            # As when the nodes were chosen, the claims with the fewest volumes go first.
            choices.sort(key=lambda each: (bool(each[0].provisionable), len(each[0].volumes)))
            for options, need in choices:
                with suppress(StaleObject):
                    await self._ask(need, options)
            await asyncio.sleep(_POLL_SECONDS)

    def _is_bound(self, need: _Need) -> bool:
        pod, claim = self._store.get(need.pod.ref), self._store.get(need.claim)
        if pod is None or pod.meta.uid != need.pod.meta.uid or pod.meta.deletion_timestamp:
            raise need.failure("has lost its Pod")
        if self._store.get((*kinds.NODE, "", need.node)) is None:
            raise need.failure(f"was for the node {need.node}, which has gone")
        if claim is None and need.is_ephemeral:
            return False  # it is made after its Pod
        if claim is None or claim.meta.deletion_timestamp:
            raise need.failure("was deleted")
        if need.is_ephemeral and all(o.uid != pod.meta.uid for o in claim.meta.owner_references):
            raise need.failure("exists, but was not made for this Pod")
        if name := claim.at("spec.volumeName"):
            volume = self._store.get((*kinds.VOLUME, "", name))
            if volume and not self._reaches(need, PersistentVolume.of(volume).affinity):
                raise need.failure(f"got a volume that the node {need.node} cannot reach")
            return volume is not None
        # A provisioner that cannot make the volume there removes the annotation.
        selected = claim.meta.annotations.get(SELECTED_NODE)
        need.has_selected |= bool(selected)
        if need.has_selected and not selected:
            raise need.failure(f"could not be provisioned for the node {need.node}")
        return False

    def _options(self, need: _Need) -> VolumeOptions | None:
        claim = self._store.get(need.claim)
        return self._config.env.templates.volumes.options(claim) if claim else None

    async def _ask(self, need: _Need, options: VolumeOptions) -> None:
        claim = options.claim
        if self._store.get(claim.ref) is not claim or claim.ref in self._chosen.values():
            return  # another Pod of the claim has asked
        reachable = (each for each in options.volumes if self._reaches(need, each.affinity))
        volume = next((each.obj for each in reachable if self._is_free(each, claim)), None)
        if volume:
            await self._give(volume, claim)
        elif self._reaches(need, options.provisionable):
            selection = {"metadata": {"annotations": {SELECTED_NODE: need.node}}}
            await self._writer.patch(claim, selection)
            need.has_selected = True
        else:
            raise need.failure(f"has no free volume that the node {need.node} can reach")

    def _is_free(self, volume: PersistentVolume, claim: Object) -> bool:
        """The options are as of the last round, and volumes may have been given out since."""
        latest = self._store.get(volume.obj.ref)
        if latest is None or volume.name in self._chosen:
            return False
        if latest.at("spec.claimRef.uid") == claim.meta.uid:
            raise StaleObject
        return not latest.at("spec.claimRef")

    async def _give(self, volume: Object, claim: Object) -> None:
        reference = {"apiVersion": claim.api_version, "kind": claim.kind, "uid": claim.meta.uid}
        reference |= {"namespace": claim.namespace, "name": claim.name}
        changes: Raw = {"metadata": {"annotations": {_BOUND_BY_CONTROLLER: "yes"}}}
        self._chosen[volume.name] = claim.ref
        try:
            await self._writer.patch(volume, changes | {"spec": {"claimRef": reference}})
        finally:
            del self._chosen[volume.name]

    def _reaches(self, need: _Need, terms: Terms) -> bool:
        node = self._store.get((*kinds.NODE, "", need.node))
        return node is not None and any(each.matches(node.name, node.meta.labels) for each in terms)


def _needs(pairs: Pairs) -> Iterator[_Need]:
    for pod, node in pairs:
        for volume in pod.raw["spec"].get("volumes", ()):
            named = volume.get("persistentVolumeClaim")
            if named or "ephemeral" in volume:
                name = named["claimName"] if named else f"{pod.name}-{volume['name']}"
                yield _Need(pod, node, (*kinds.VOLUME_CLAIM, pod.namespace, name), not named)
