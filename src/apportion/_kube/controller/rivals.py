"""Whether a scheduler that we replace is still at work, going by its Lease."""

import asyncio
import logging
import math
import time
from collections.abc import Iterable
from functools import partial

from apportion._kube.client import Client, Selection
from apportion._kube.informer import Informer
from apportion._kube.resources import LEASES, Key, Object
from apportion._manifests.values import latest_time

log = logging.getLogger(__name__)

# By stage: the scheduler, and its Lease in whichever namespace.
_RIVALS = {
    "admit": ("Kueue", "c1f6bfd2.kueue.x-k8s.io"),
    "place": ("Karmada's scheduler", "karmada-scheduler"),
}
_GATE = "another scheduler holds its Lease"
_USUAL_DURATION = 15
_MOST_SKEW_SECONDS = 300
_POLL_SECONDS = 0.25


class Rivals:
    """Closes the client's write gate the moment that a rival is seen.

    A rival's clock may be wrong, so a Lease counts for its whole duration from when we first see
    it, or see it renewed, unless its last renewal is older than any skew could explain.
    """

    def __init__(self, client: Client, stages: Iterable[str]) -> None:
        self._gate = client.gate
        self._leases: dict[Key, tuple[str, object, float]] = {}  # scheduler, renewal, expiry
        self.informers = [
            Informer(
                client,
                LEASES,
                partial(self._observe, scheduler),
                Selection(fields=f"metadata.name={lease}"),
            )
            for scheduler, lease in (_RIVALS[stage] for stage in stages if stage in _RIVALS)
        ]

    @property
    def objection(self) -> str:
        """Why we may not write, or nothing."""
        now = time.monotonic()
        return "; ".join(
            f"{scheduler} holds the Lease {key}"
            for key, (scheduler, _, expiry) in sorted(self._leases.items())
            if expiry > now
        )

    async def until_gone(self) -> None:
        if objection := self.objection:
            log.error(f"refusing to write while {objection}; stop it, or use --dry-run")
        while self.objection or not all(each.current for each in self.informers):
            await asyncio.sleep(_POLL_SECONDS)
        self._gate.open(_GATE)

    async def until_seen(self) -> None:
        while _GATE not in self._gate.reasons:
            await asyncio.sleep(_POLL_SECONDS)

    def _observe(self, scheduler: str, key: Key, lease: Object | None) -> None:
        if lease is None:
            return  # its holder goes on until its time is up
        spec, now = lease.get("spec") or {}, time.monotonic()
        renewal = (spec.get("holderIdentity"), spec.get("renewTime"))
        known = self._leases.get(key)
        if known and known[1] == renewal:
            return
        duration = spec.get("leaseDurationSeconds") or _USUAL_DURATION
        age = time.time() - latest_time([spec.get("renewTime") or ""])
        is_held = renewal[0] and (known or age < duration + _MOST_SKEW_SECONDS)
        self._leases[key] = (scheduler, renewal, now + duration if is_held else -math.inf)
        if is_held:
            self._gate.close(_GATE)
