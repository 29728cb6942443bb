"""Why Kueue keeps work out of its queue, however much quota is free."""

from typing import ClassVar

from apportion._model.reasons import Reason
from apportion._model.text import counted


class _Hold(Reason, frozen=True):
    HAS_WORKLOAD: ClassVar[bool] = True  # whether Kueue makes a Workload all the same


Hold = _Hold


class OnHold(Hold, frozen=True, tag="on-hold"):
    HEADING = "on hold"
    MESSAGE = "its Workload is on hold, as for a StatefulSet of no replicas or an invalid RayJob"


class AwaitingReplacementPods(Hold, frozen=True, tag="awaiting-replacement-pods"):
    HEADING = "waiting for replacement Pods"
    MESSAGE = "its pod group has lost Pods, and is not queued again until they are replaced"


class AdmissionGated(Hold, frozen=True, tag="admission-gated"):
    HEADING = "admission is gated"
    MESSAGE = "it is not queued until {gated_by} is taken out of its annotation admission-gated-by"
    gated_by: str


class DevicesNotCounted(Hold, frozen=True, tag="devices-not-counted"):
    problem: str

    def heading(self) -> str:
        return f"Kueue cannot count its devices, since {self.problem}"


class IncompletePodGroup(Hold, frozen=True, tag="incomplete-pod-group"):
    HEADING = "pod group is incomplete"
    HAS_WORKLOAD = False
    absent_pods: int

    def __str__(self) -> str:
        lacks = counted(self.absent_pods, "Pod")
        return f"its pod group lacks {lacks}, and is not queued until it is complete"


class NoWorkload(Hold, frozen=True, tag="no-workload"):
    HEADING = "Kueue makes no Workload"
    MESSAGE = "Kueue makes no Workload for it, since {problem}"
    HAS_WORKLOAD = False
    problem: str


class RefusedByWebhook(Hold, frozen=True, tag="refused-by-webhook"):
    HEADING = "refused by Kueue's webhook"
    MESSAGE = "Kueue's webhook refuses it: {field}: {problem}"
    HAS_WORKLOAD = False
    field: str
    problem: str
