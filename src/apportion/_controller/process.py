"""The controller as a process: connecting, running the stages that it leads, and stopping."""

import asyncio
import gc
import logging
import math
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, NoReturn

from apportion._controller.cache.sync import EngineSync
from apportion._controller.discovery import Discovery
from apportion._controller.dry_run import DryRun
from apportion._controller.kueue_config import ConfigMapWatch, read_configuration_file
from apportion._controller.leader import Leader
from apportion._controller.leases import StageLeases
from apportion._controller.logs import log_as_json
from apportion._controller.metrics import Metrics
from apportion._controller.monitoring import RequestMetrics, serve_monitoring
from apportion._controller.preflight.findings import PreflightFinding
from apportion._controller.preflight.run import Preflight
from apportion._controller.settings import ControllerSettings
from apportion._controller.writes.writer import MOST_IN_FLIGHT
from apportion._engine import STAGES
from apportion._kube.client import KubeClient, connect
from apportion._kube.errors import Forbidden, KubeError
from apportion._kube.gate import WriteGate
from apportion._kube.kubeconfig import find_connection
from apportion._kube.tasks import Backoff, first_of, until, until_signalled
from apportion._manifests.objects import Object
from apportion._model.errors import InputError

log = logging.getLogger(__name__)

_READING = "reading the cluster"
_USUAL_ADDRESS = ("127.0.0.1", 8081)
_FIRST_CONTACT_SECONDS = 10
_WIND_DOWN_SECONDS = 10
_ALLOCATIONS_PER_COLLECTION = 50_000


def run(settings: ControllerSettings) -> None:
    """Run until SIGTERM or SIGINT."""
    log_as_json()
    # The store is most of the heap, and has no cycles to find.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    if sys.platform == "win32":
        asyncio.run(_run(settings))
    else:
        import uvloop

        uvloop.run(_run(settings))


def preflight(settings: ControllerSettings) -> tuple[list[str], list[PreflightFinding]]:
    """The stages that would run, and what they would leave undriven or unguarded."""
    logging.disable(logging.ERROR)  # the findings say it all
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)

    async def find() -> tuple[list[str], list[PreflightFinding]]:
        async with _connected(settings) as controller:
            return await controller.preflight()

    return asyncio.run(find())


@asynccontextmanager
async def _connected(settings: ControllerSettings) -> AsyncIterator["_Controller"]:
    path = settings.kueue_config
    configuration = read_configuration_file(path) if path else None
    connection = find_connection(settings.kubeconfig, settings.context)
    async with connect(connection, patience=_FIRST_CONTACT_SECONDS) as client:
        client.gate.close("only a leader writes")
        yield _Controller(client, settings, configuration)


async def _run(settings: ControllerSettings) -> None:
    async with _connected(settings) as controller, AsyncExitStack() as stack:
        host, port = settings.listen or _USUAL_ADDRESS
        serve = partial(serve_monitoring, controller.metrics.text, controller.why_not_ready, host)
        try:
            port = await stack.enter_async_context(serve(port))
        except InputError:
            if settings.listen:
                raise
            port = await stack.enter_async_context(serve(0))  # a second replica is here
        log.info("serving metrics and health", extra={"host": host, "port": port})
        await first_of(controller.run(), controller.until_stopped())


class _Controller:
    def __init__(
        self, client: KubeClient, settings: ControllerSettings, file: Object | None
    ) -> None:
        self.metrics = Metrics()
        self._client, self._settings, self._file = client, settings, file
        self._config_map = ConfigMapWatch(client, settings.kueue_namespace)
        self._discovery = Discovery(client, settings, self._config_map.informer.selection)
        self._leases = StageLeases(client, settings, self._available)
        self._preflight = Preflight(client, settings, self._discovery.denied)
        self.metrics.registry.register(RequestMetrics(client))
        self.metrics.registry.register(self._preflight)
        self._work: Leader | DryRun | None = None
        self._has_started = self._is_stopping = False

    def why_not_ready(self) -> str:
        """A line for each stage that neither this controller nor another runs."""
        problems = ((stage, self._why_not_run(stage)) for stage in self._discovery.problems)
        return "\n".join(f"{stage}: {problem}" for stage, problem in problems if problem)

    async def run(self) -> None:
        await self._beside_watches(self._dry_run if self._settings.dry_run else self._contend)

    async def preflight(self) -> tuple[list[str], list[PreflightFinding]]:
        found: list[PreflightFinding] = []

        async def find() -> None:
            await self._discovery.until_checked(math.inf)
            for stage in self._discovery.problems:
                if problem := self._why_unavailable(stage):
                    found.append(PreflightFinding("stage", stage, problem))
            found.extend(await self._preflight.once(self._new_sync(self._available())))

        await self._beside_watches(find)
        return list(self._discovery.problems), found

    async def _beside_watches(self, job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run a job while the cluster's APIs and Kueue's ConfigMap are followed."""
        needs_config_map = not self._file and "admit" in self._discovery.problems
        informers = [self._config_map.informer] if needs_config_map else []
        try:
            await self._client.discover(())  # fails now if the cluster cannot be reached
            for informer in informers:
                await informer.sync()
            await first_of(
                self._discovery.run(self._lagging),
                job(),
                *(each.run() for each in informers),
            )
        except Forbidden as error:
            raise InputError(f"{error}; see deploy/rbac.yaml for the rights") from None
        except KubeError as error:
            raise InputError(f"cannot read the cluster: {error}") from None

    async def until_stopped(self) -> None:
        await until_signalled()
        log.info("stopping")
        self._is_stopping = True
        if isinstance(self._work, Leader):
            await self._work.wind_down(_WIND_DOWN_SECONDS)

    def _new_sync(self, stages: tuple[str, ...]) -> EngineSync:
        configuration = self._file or self._config_map.last_good
        sync = EngineSync(self._discovery.watched_kinds(stages), configuration, self._settings)
        self.metrics.malformed.set_function(sync.invalid.problems.__len__)
        return sync

    def _why_unavailable(self, stage: str) -> str:
        is_admit = stage == "admit"
        return self._discovery.problems[stage] or (self._config_map.problem if is_admit else "")

    def _available(self) -> tuple[str, ...]:
        return tuple(each for each in self._discovery.problems if not self._why_unavailable(each))

    def _lagging(self) -> tuple[str, ...]:
        return self._work.stages if self._work and not self._work.is_ready else ()

    def _why_not_run(self, stage: str) -> str:
        leases, work = self._leases, self._work
        if problem := leases.other_schedulers.objections.get(stage) or self._why_unavailable(stage):
            return problem
        if work and stage in work.stages:
            return "" if work.is_ready else _READING
        if not self._has_started or stage in leases.held:
            return _READING
        return "" if leases.is_led_by_another(stage) else "no controller holds its Lease"

    async def _dry_run(self) -> NoReturn:
        await self._discovery.until_checked()
        while True:
            await until(self._available)
            stages = self._available()
            sync = self._new_sync(stages)
            self._work = DryRun(self._client, sync, self.metrics)
            has_other_stages = partial(self._has_other_stages, stages)
            has_other_kinds = self._discovery.has_changed()
            await first_of(
                self._work.run(),
                self._follow_findings(sync),
                until(has_other_stages),
                until(has_other_kinds),
            )
            self._work = None

    async def _follow_findings(self, sync: EngineSync) -> NoReturn:
        await self._preflight.follow(sync, lambda: bool(self._work and self._work.is_ready))

    def _has_other_stages(self, stages: tuple[str, ...]) -> bool:
        return self._available() != stages

    async def _contend(self) -> None:
        await self._discovery.until_checked()
        await self._leases.start()
        self._has_started = True
        log.info("contending for the Leases")
        await first_of(self._leases.run(), self._lead())

    async def _lead(self) -> NoReturn:
        """Run a Leader for as long as we have the same stages and kinds, and then the next."""
        leases, backoff = self._leases, Backoff(2, 20)
        while True:
            await leases.until_gathered()
            await until(lambda: not self._is_stopping)
            stages = tuple(stage for stage in STAGES if stage in leases.held)
            try:
                if stages:
                    await self._run_leader(stages)
                backoff.reset()
            except Exception:
                # A new Leader builds its state afresh, so a fault of ours is not carried into it.
                log.exception("no longer leading")
                leases.stand_down(backoff.next())
                await until(lambda: not leases.held, _WIND_DOWN_SECONDS)

    async def _run_leader(self, stages: tuple[str, ...]) -> None:
        leases, client = self._leases, KubeClient(self._client.transport, MOST_IN_FLIGHT)
        client.gate = leases.gate(stages)
        can_see = partial(leases.other_schedulers.are_current, *stages)
        sync = self._new_sync(stages)
        leader = self._work = Leader(client, sync, self.metrics, can_see)
        leases.in_use, has_other_kinds = stages, self._discovery.has_changed()
        try:
            await first_of(
                leader.run(),
                self._follow_findings(sync),
                self._end(leader, client.gate, has_other_kinds),
            )
        finally:
            self._work, leases.in_use = None, ()

    async def _end(self, leader: Leader, gate: WriteGate, is_outdated: Callable[[], bool]) -> None:
        await until(lambda: self._leases.held != set(leader.stages) or is_outdated())
        await first_of(leader.wind_down(_WIND_DOWN_SECONDS), until(lambda: gate.reasons))
