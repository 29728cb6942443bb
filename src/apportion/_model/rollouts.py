"""How a controller replaces the Pods of an earlier revision."""

from typing import Literal

from msgspec import Struct

from apportion._model.pods import Pod, PodTemplate
from apportion._model.resource_quotas import Charges

OUTDATED = "earlier revisions"  # the pod set of a Deployment's Pods that are to be replaced
POD_TEMPLATE_HASH = "pod-template-hash"


class Bound(Struct, frozen=True):
    """`maxSurge` or `maxUnavailable`: a number of pods, or a percentage of those wanted."""

    value: int = 0
    is_percent: bool = False

    def of(self, wanted: int, *, round_up: bool) -> int:
        if not self.is_percent:
            return self.value
        return (wanted * self.value + 99 * round_up) // 100


class OutdatedPod(Struct, frozen=True):
    bound: Pod | None  # None if it has no node
    template: PodTemplate
    is_ready: bool
    charges: Charges = ()


class Rollout(Struct, frozen=True):
    # A rolling update of a Deployment, a StatefulSet or a DaemonSet, or a Deployment's `Recreate`.
    order: Literal["replica-sets", "ordinals", "nodes", "recreate"]
    outdated: tuple[OutdatedPod, ...]  # in the order of their deletion
    max_surge: Bound = Bound()
    max_unavailable: Bound = Bound()
    is_observed: bool = True  # false if the input does not show that a controller is at work on it
