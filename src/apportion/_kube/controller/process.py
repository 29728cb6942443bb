"""The controller as a process: connecting, contending for the Lease, and ending on a signal."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from msgspec.structs import replace

from apportion._files import read_documents
from apportion._kube.backoff import Backoff
from apportion._kube.client import Client, connect
from apportion._kube.controller.dry_run import DryRun
from apportion._kube.controller.metrics import Metrics
from apportion._kube.controller.rivals import Rivals
from apportion._kube.controller.settings import Settings
from apportion._kube.controller.sources import Sources, find_sources
from apportion._kube.controller.term import Term
from apportion._kube.controller.watching import check_rights, list_first
from apportion._kube.controller.writer import MOST_IN_FLIGHT
from apportion._kube.election import Election, LeadershipLost, Timing
from apportion._kube.errors import Forbidden, KubeError, NotFound
from apportion._kube.kubeconfig import find_connection
from apportion._kube.logs import log_as_json
from apportion._kube.monitoring import RequestMetrics, serve_monitoring
from apportion._kube.resources import LEASES, Key
from apportion._manifests import kinds
from apportion._manifests.kueue.configuration import CONFIG_MAP_NAME, read_configuration
from apportion._manifests.objects import Object
from apportion._model.errors import InputError

log = logging.getLogger(__name__)

LEASE = "apportion-controller"
# Shorter than Kubernetes' usual, to leave a standby time to list the cluster within 20 s.
_TIMING = Timing(lease=12, renew_deadline=8, period=2)
_USUAL_ADDRESS = ("127.0.0.1", 8081)
_FIRST_CONTACT_SECONDS = 10
_WIND_DOWN_SECONDS = 10
_ALLOCATIONS_PER_COLLECTION = 50_000


def run(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT."""
    log_as_json()
    # The store is most of the heap, and has no cycles to find.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    if sys.platform == "win32":
        asyncio.run(_run(settings))
    else:
        import uvloop

        uvloop.run(_run(settings))


async def _run(settings: Settings) -> None:
    configuration = _read_configuration(settings.kueue_config) if settings.kueue_config else None
    connection = find_connection(settings.kubeconfig, settings.context)
    async with connect(
        connection, max_writes=MOST_IN_FLIGHT, patience=_FIRST_CONTACT_SECONDS
    ) as client:
        controller = _Controller(client, settings, configuration)
        registry = controller.metrics.registry
        registry.register(RequestMetrics(client))
        async with AsyncExitStack() as stack:
            host, port = settings.listen or _USUAL_ADDRESS
            serve = partial(
                serve_monitoring, registry=registry, why_not_ready=controller.why_not_ready
            )
            try:
                port = await stack.enter_async_context(serve(host, port))
            except InputError:
                if settings.listen:
                    raise
                port = await stack.enter_async_context(serve(host, 0))  # a second replica is here
            log.info("serving metrics and health", extra={"host": host, "port": port})
            await _first_of(controller.run(), controller.until_stopped())


class _Controller:
    def __init__(self, client: Client, settings: Settings, configuration: Object | None) -> None:
        self.metrics = Metrics()
        self._client = client
        self._lease = Key(client.transport.connection.namespace, LEASE)
        self._settings = settings
        self._configuration = configuration
        self._rivals: Rivals | None = None
        self._work: Term | DryRun | None = None
        self._has_started = False

    def why_not_ready(self) -> str:
        """A standby is ready: a rolling update waits for it before it ends the leader."""
        if self._rivals and (objection := self._rivals.objection):
            return f"refusing to write while {objection}"
        if not self._has_started or (self._work and not self._work.is_ready):
            return "reading the cluster"
        return ""

    async def run(self) -> None:
        try:
            sources = await find_sources(self._client, self._settings.stages)
            if self._configuration:
                followed = {k: r for k, r in sources.resources.items() if k != kinds.CONFIG_MAP}
                sources = replace(sources, resources=followed)
            await check_rights(self._client, sources)
            if self._settings.dry_run:
                await self._look_on(sources)
            else:
                await self._contend(sources)
        except Forbidden as error:
            raise InputError(f"{error}; see deploy/rbac.yaml for the rights") from None
        except KubeError as error:
            raise InputError(f"cannot read the cluster: {error}") from None

    async def until_stopped(self) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            with suppress(NotImplementedError):  # on Windows, where Ctrl-C stops at once
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await stop.wait()
        log.info("stopping")
        if isinstance(self._work, Term):
            await self._work.wind_down(_WIND_DOWN_SECONDS)

    async def _look_on(self, sources: Sources) -> None:
        self._client.gate.close("this is a dry run")
        self._work = DryRun(
            self._client, sources, self.metrics, self._configuration, atomic=self._settings.atomic
        )
        self._has_started = True
        await self._work.run()

    async def _contend(self, sources: Sources) -> None:
        with suppress(NotFound):
            await self._client.get(LEASES, self._lease)  # fails now if we have no right to it
        rivals = self._rivals = Rivals(self._client, sources.stages)
        await list_first(rivals.informers)
        await _first_of(self._lead(sources, rivals), *(each.run() for each in rivals.informers))

    async def _lead(self, sources: Sources, rivals: Rivals) -> NoReturn:
        election, backoff = Election(self._client, self._lease, timing=_TIMING), Backoff(1, 10)
        while True:
            await rivals.until_gone()
            log.info("contending for the Lease", extra={"lease": str(self._lease)})
            self._has_started = True
            try:
                await _first_of(election.lead(lambda: self._term(sources)), rivals.until_seen())
                continue
            except (LeadershipLost, KubeError) as error:
                log.warning("no longer leading", extra={"error": str(error)})
            except Exception:
                # A new term builds its state afresh, so a fault of ours is not carried into it.
                log.exception("no longer leading")
            await asyncio.sleep(backoff.next())

    async def _term(self, sources: Sources) -> None:
        self._work = Term(
            self._client, sources, self.metrics, self._configuration, atomic=self._settings.atomic
        )
        try:
            await self._work.run()
        finally:
            self._work = None


async def _first_of(*jobs: Coroutine[Any, Any, object]) -> None:
    """Run some jobs until one ends, and end as it does."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _read_configuration(path: Path) -> Object:
    """A file of Kueue's Configuration, or of the ConfigMap that holds it."""
    for obj in map(Object.of, read_documents(path)):
        if obj.group_kind == kinds.CONFIG_MAP:
            obj.name = CONFIG_MAP_NAME
        if obj.group_kind in (kinds.CONFIGURATION, kinds.CONFIG_MAP):
            read_configuration(obj, [])
            return obj
    raise InputError("expected Kueue's Configuration, or its ConfigMap", file=str(path))
