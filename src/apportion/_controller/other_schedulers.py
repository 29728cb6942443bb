"""Whether a scheduler that we replace still owns its stage, going by its Lease."""

import logging
from collections.abc import Callable
from functools import partial

from apportion._controller.settings import ControllerSettings
from apportion._files.schema import Raw
from apportion._kube.client import KubeClient, only
from apportion._kube.informer import Informer
from apportion._kube.resources import LEASES, Key

log = logging.getLogger(__name__)

KUEUES_LEASE = "c1f6bfd2.kueue.x-k8s.io"


class OtherSchedulers:
    """Calls `on_seen(stage)` the moment that a scheduler's Lease is seen.

    A Lease counts even if it is released or expired, since its scheduler may be restarting.
    """

    def __init__(
        self, client: KubeClient, given: ControllerSettings, on_seen: Callable[[str], None]
    ) -> None:
        leases = {
            "admit": ("Kueue", Key(given.kueue_namespace, KUEUES_LEASE)),
            "place": ("Karmada's scheduler", Key(given.karmada_namespace, "karmada-scheduler")),
        }
        self.objections: dict[str, str] = {}  # by stage
        self._on_seen = on_seen
        self.informers = {
            stage: Informer(client, LEASES, partial(self._observe, stage, scheduler), only(key))
            for stage, (scheduler, key) in leases.items()
            if not given.stages or stage in given.stages
        }

    def are_current(self, *stages: str) -> bool:
        return all(each.current for stage, each in self.informers.items() if stage in stages)

    def _observe(self, stage: str, scheduler: str, key: Key, lease: Raw | None) -> None:
        if lease is None:
            del self.objections[stage]
            log.info(f"the Lease of {scheduler} was deleted", extra={"stage": stage})
        elif stage not in self.objections:
            objection = f"refusing to write while {scheduler} has the Lease {key}"
            self.objections[stage] = objection
            self._on_seen(stage)
            advice = "to hand over, stop it and delete that Lease"
            log.error(f"{objection}; {advice}", extra={"stage": stage})
