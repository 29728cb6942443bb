"""Leader election on a Lease, by client-go's protocol.

No two machines' clocks are compared. A leader may write for `renew_deadline` from the moment
before it sent its last renewal. A standby waits the longer `lease` from the moment after it saw
that renewal. So the old leader has stopped before the new one starts.
"""

import asyncio
import logging
import math
import secrets
import socket
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

from msgspec import Struct

from apportion._files.schema import Raw
from apportion._kube.client import KubeClient
from apportion._kube.errors import Conflict, Forbidden, KubeError, NotFound, WritesClosed
from apportion._kube.resources import LEASES, Key
from apportion._kube.tasks import until

log = logging.getLogger(__name__)

T = TypeVar("T")

_NOT_LEADER = "this replica is not the leader"
_TOO_LATE = "no renewal was in time"


class LeadershipLost(Exception):
    """The Lease was taken, or could not be renewed in time. The work has been cancelled."""


class Timing(Struct, frozen=True):
    """In seconds. A standby takes over at most `lease + period` after the leader dies."""

    # Shorter than Kubernetes' usual, to leave a standby time to list the cluster within 20 s.
    lease: int = 12
    renew_deadline: float = 8
    period: float = 2


TIMING = Timing()


def new_identity() -> str:
    return f"{socket.gethostname()}_{secrets.token_hex(6)}"


class Election:
    """Keeps the client's write gate closed, from now on, except while this replica leads.

    `annotations` gives what the Lease says about its holder, as of each renewal.
    """

    def __init__(
        self,
        client: KubeClient,
        lease: Key,
        *,
        identity: str = "",
        timing: Timing = TIMING,
        annotations: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        self.identity = identity or new_identity()
        self.gate = client.gate
        self._annotations = annotations
        self._client = client.independent()
        self._key = lease
        self._timing = timing
        self._lease: Raw | None = None  # as last seen
        self._others_until = -math.inf
        self._ours_until = -math.inf
        self.gate.close(_NOT_LEADER)

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._ours_until

    @property
    def is_led_by_another(self) -> bool:
        return time.monotonic() < self._others_until

    def annotation(self, name: str) -> str:
        """One of the Lease's annotations, as last seen."""
        metadata = self._lease["metadata"] if self._lease else {}
        return str(metadata.get("annotations", {}).get(name, ""))

    async def lead(
        self, work: Callable[[], Coroutine[Any, Any, T]], when: Callable[[], bool] = lambda: True
    ) -> T:
        """Wait to lead, then run `work`. When that ends, or we are cancelled, hand over at once.

        The Lease is only observed until `when` is true. Raises LeadershipLost, or Forbidden if we
        may not use the Lease at all.
        """
        await self._acquire(when)
        log.info("leading", extra={"lease": str(self._key), "identity": self.identity})
        working, renewing = asyncio.create_task(work()), asyncio.create_task(self._keep())
        try:
            await asyncio.wait((working, renewing), return_when=asyncio.FIRST_COMPLETED)
            if renewing.done():
                raise LeadershipLost(f"lost the Lease {self._key}: {renewing.result()}")
            return working.result()
        except WritesClosed:
            if self.leading:
                raise
            raise LeadershipLost(f"lost the Lease {self._key}: {_TOO_LATE}") from None
        finally:
            self._ours_until = -math.inf
            self.gate.close(_NOT_LEADER)
            working.cancel()
            renewing.cancel()
            await asyncio.gather(working, renewing, return_exceptions=True)
            await self._release()

    async def _acquire(self, when: Callable[[], bool]) -> None:
        while True:
            is_held_back = False
            try:
                async with asyncio.timeout(self._timing.renew_deadline):
                    await self.observe()
                    is_held_back = not when()
                    if not (is_held_back or self.is_led_by_another):
                        await self._claim()
                        return
            except Conflict:
                pass  # Another replica was quicker.
            except Forbidden:
                raise
            except (KubeError, TimeoutError) as error:
                log.warning("cannot contend for the Lease", extra={"error": repr(error)})
            wait = self._others_until - time.monotonic()
            wait = wait if 0 < wait < self._timing.period else self._timing.period
            await (until(when, wait) if is_held_back else asyncio.sleep(wait))

    async def _keep(self) -> str:
        """Renew for as long as we can, then say what stopped us."""
        problem, pause = _TOO_LATE, self._timing.period
        while True:
            await asyncio.sleep(min(pause, self._ours_until - time.monotonic()))
            left = self._ours_until - time.monotonic()
            if left <= 0:
                return problem
            try:
                # Shorter than the deadline, so that one dead connection does not use it all.
                async with asyncio.timeout(min(left, 2 * self._timing.period)):
                    if not await self._renew():
                        return f"it is held by {self._holder() or 'nobody'}"
                pause = self._timing.period
            except (KubeError, TimeoutError) as error:
                problem, pause = str(error) or "renewing timed out", self._timing.period / 4
                log.warning("cannot renew the Lease", extra={"error": problem})

    async def _renew(self) -> bool:
        try:
            await self._claim()
        except (Conflict, NotFound):
            # The change may be an earlier renewal of ours whose answer was lost.
            await self.observe()
            if self._holder() != self.identity:
                return False
            await self._claim()
        return True

    async def observe(self) -> None:
        """Read the Lease. Raises KubeError."""
        before = self._spec()
        try:
            self._lease = await self._client.get(LEASES, self._key)
        except NotFound:
            self._lease = None  # Its holder, if we saw one, may write until its time is up.
            return
        if self._holder() in ("", self.identity):
            self._others_until = -math.inf
        elif self._spec() != before:
            duration = self._spec().get("leaseDurationSeconds") or self._timing.lease
            self._others_until = time.monotonic() + duration

    async def _claim(self) -> None:
        started = time.monotonic()
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: Raw = self._spec() | {"renewTime": now, "leaseDurationSeconds": self._timing.lease}
        if self._holder() != self.identity:
            transitions = spec.get("leaseTransitions", 0) + 1 if self._lease else 0
            spec.update(holderIdentity=self.identity, acquireTime=now, leaseTransitions=transitions)
        metadata = self._lease["metadata"] if self._lease else self._key._asdict()
        annotations = {**metadata.get("annotations", {}), **self._annotations()}
        lease = {"metadata": metadata | {"annotations": annotations}, "spec": spec}
        write = self._client.update if self._lease else self._client.create
        self._lease = await write(LEASES, lease)
        self._ours_until = started + self._timing.renew_deadline
        self.gate.open(_NOT_LEADER, until=self._ours_until)

    async def _release(self) -> None:
        """If this fails, the Lease expires."""
        with suppress(KubeError, TimeoutError):
            async with asyncio.timeout(self._timing.period):
                await self.observe()
                if self._lease and self._holder() == self.identity:
                    spec = self._spec() | {"holderIdentity": ""}
                    self._lease = await self._client.update(LEASES, self._lease | {"spec": spec})

    def _spec(self) -> Raw:
        return self._lease.get("spec", {}) if self._lease else {}

    def _holder(self) -> str:
        return str(self._spec().get("holderIdentity") or "")
