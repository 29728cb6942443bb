"""Which controller runs which stage: one Lease for each, and an election on each.

The stages decide better together, so they gather in one controller. A holder lists on its Leases
the stages that it is able to run, and others leave it those that come after one that it holds.
The holder of the first stage waits for nobody, so no two controllers wait for each other.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import NoReturn

from apportion._controller.other_schedulers import OtherSchedulers
from apportion._controller.settings import ControllerSettings
from apportion._engine import STAGES
from apportion._kube.client import KubeClient
from apportion._kube.election import TIMING, Election, LeadershipLost, new_identity
from apportion._kube.errors import KubeError
from apportion._kube.gate import WriteGate
from apportion._kube.resources import Key
from apportion._kube.tasks import Backoff, first_of, until

log = logging.getLogger(__name__)

_NAMESPACE = "kube-system"
_OFFER = "apportion.dev/stages"
_OTHER_SCHEDULER = "another scheduler has its Lease"


class StageLeases:
    """`held` are the stages to run now. None is released while it is in `in_use`."""

    def __init__(
        self,
        client: KubeClient,
        settings: ControllerSettings,
        available: Callable[[], Collection[str]],
    ) -> None:
        self.held: set[str] = set()
        self.in_use: Collection[str] = ()
        self.other_schedulers = OtherSchedulers(client, settings, self._close)
        self._available = available
        self._resume_at = 0.0
        identity = new_identity()
        self._elections = {
            stage: Election(
                client.independent(),
                Key(_NAMESPACE, f"apportion-{stage}"),
                identity=identity,
                annotations=lambda: {_OFFER: ",".join(filter(self._can_run, STAGES))},
            )
            for stage in STAGES
        }

    async def start(self) -> None:
        """Read every Lease once. Raises KubeError."""
        for informer in self.other_schedulers.informers.values():
            await informer.sync()
        for election in self._elections.values():
            await election.observe()

    async def run(self) -> None:
        informers = self.other_schedulers.informers.values()
        await first_of(*map(self._contend, STAGES), *(each.run() for each in informers))

    def gate(self, stages: Collection[str]) -> WriteGate:
        """A gate that is open only while we may write for all of these stages."""
        return WriteGate(*(self._elections[stage].gate for stage in stages))

    def is_led_by_another(self, stage: str) -> bool:
        return self._elections[stage].is_led_by_another

    def stand_down(self, seconds: float) -> None:
        """Give other controllers a chance at every stage."""
        self._resume_at = time.monotonic() + seconds

    async def until_gathered(self) -> None:
        """Wait to hold some stages, and then briefly for the others that are coming to us."""
        await until(lambda: self.held)
        await until(lambda: not any(map(self._is_coming, STAGES)), 3 * TIMING.period)

    def _can_run(self, stage: str) -> bool:
        is_ours = stage in self._available() and stage not in self.other_schedulers.objections
        return is_ours and time.monotonic() >= self._resume_at

    def _wants(self, stage: str) -> bool:
        leaders = (self._elections[each] for each in _before(stage))
        offers = (each.annotation(_OFFER) for each in leaders if each.is_led_by_another)
        return self._can_run(stage) and not any(stage in offer.split(",") for offer in offers)

    def _may_acquire(self, stage: str) -> bool:
        is_free = stage not in self.in_use and self.other_schedulers.are_current(stage)
        if not (is_free and self._wants(stage)):
            return False
        earlier = filter(self._wants, _before(stage))
        return all(each in self.held or self.is_led_by_another(each) for each in earlier)

    def _is_coming(self, stage: str) -> bool:
        if stage in self.held or not self._wants(stage):
            return False
        return not self.is_led_by_another(stage) or not self.held.isdisjoint(_before(stage))

    async def _contend(self, stage: str) -> NoReturn:
        election, backoff = self._elections[stage], Backoff(1, 10)
        while True:
            try:
                await election.lead(partial(self._hold, stage), partial(self._may_acquire, stage))
                log.info("gave up the Lease", extra={"stage": stage})
                backoff.reset()
            except LeadershipLost as error:
                log.warning("no longer leading", extra={"stage": stage, "error": str(error)})
                await asyncio.sleep(backoff.next())
            except KubeError as error:
                log.warning("cannot contend for the Lease", extra={"error": str(error)})
                await asyncio.sleep(backoff.next())

    async def _hold(self, stage: str) -> None:
        if not self._wants(stage):
            return
        gate = self._elections[stage].gate
        gate.open(_OTHER_SCHEDULER)
        self.held.add(stage)
        try:
            await until(lambda: _OTHER_SCHEDULER in gate.reasons or not self._wants(stage))
        finally:
            self.held.discard(stage)
            await until(lambda: stage not in self.in_use)

    def _close(self, stage: str) -> None:
        self._elections[stage].gate.close(_OTHER_SCHEDULER)


def _before(stage: str) -> tuple[str, ...]:
    return STAGES[: STAGES.index(stage)]
