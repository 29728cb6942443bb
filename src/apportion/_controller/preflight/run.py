"""The preflight's list: made once for `--preflight`, and kept up by a controller that runs."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NoReturn

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from apportion._controller.cache.sync import EngineSync
from apportion._controller.preflight.findings import PreflightFinding
from apportion._controller.preflight.installation import Installation
from apportion._controller.preflight.objects import in_settings, in_work
from apportion._controller.settings import ControllerSettings
from apportion._kube.client import KubeClient
from apportion._kube.errors import KubeError
from apportion._kube.resources import ApiResource
from apportion._kube.tasks import run_in_slices, until
from apportion._manifests.objects import GroupKind

log = logging.getLogger(__name__)

_REPEAT_SECONDS = 30


@dataclass(eq=False)
class Preflight(Collector):
    """Register it to export the findings that `follow` has last seen."""

    client: KubeClient
    settings: ControllerSettings
    denied: Mapping[GroupKind, ApiResource]  # the kinds that are left out for a lack of rights
    _reported: list[PreflightFinding] = field(default_factory=list)

    async def once(self, sync: EngineSync) -> list[PreflightFinding]:
        """List the cluster into a new `sync`, which decides nothing. Raises KubeError."""
        sync.store.on_change = sync.changed
        for informer in sync.watched.informers(self.client, sync.store.watched):
            await informer.sync()
        await sync.sync(lambda: True)
        return await self._find(sync)

    async def _find(self, sync: EngineSync) -> list[PreflightFinding]:
        found = set(in_settings(sync))

        def steps() -> Iterator[None]:
            for work in list(sync.records.values()):
                found.update(in_work(sync, work))
                yield

        await run_in_slices(steps())
        for resource in self.denied.values():
            message = "you may not list these, so they are left alone; see deploy/rbac.yaml"
            found.add(PreflightFinding("rights", str(resource), message))
        if "admit" in sync.watched.stages:
            installation = Installation(self.client, self.settings, sync.config.env)
            found.update([each async for each in installation.findings()])
        return sorted(found)

    async def follow(self, sync: EngineSync, is_ready: Callable[[], bool]) -> NoReturn:
        await until(is_ready)
        _log_configuration(sync)
        try:
            while True:
                try:
                    self._report(await self._find(sync))
                except KubeError as error:
                    log.warning("cannot repeat the preflight", extra={"error": str(error)})
                except Exception:  # It must not stop the decisions.
                    log.exception("cannot repeat the preflight")
                await asyncio.sleep(_REPEAT_SECONDS)
                await until(is_ready)
        finally:
            self._reported = []

    def collect(self) -> Iterator[Metric]:
        meaning = "What is left undriven or unguarded, as --preflight lists it."
        labels = ["check", "subject"]
        family = GaugeMetricFamily("apportion_preflight_findings", meaning, labels=labels)
        for values, count in Counter(each[:2] for each in self._reported).items():
            family.add_metric(values, count)
        yield family

    def _report(self, findings: list[PreflightFinding]) -> None:
        before, self._reported = set(self._reported), findings
        for each in findings:
            if each not in before:
                details = {"check": each.check, "subject": each.subject}
                log.warning(f"preflight: {each.message}", extra=details)
        for check, subject in sorted({e[:2] for e in before} - {e[:2] for e in findings}):
            log.info("preflight: no longer found", extra={"check": check, "subject": subject})


def _log_configuration(sync: EngineSync) -> None:
    if "admit" not in sync.watched.stages:
        return
    if obj := sync.config.env.configured_by:
        log.info("read Kueue's configuration", extra={"from": obj.document.file or obj.subject})
    else:
        log.warning("found neither Kueue's ConfigMap nor --kueue-config, so Kueue's defaults apply")
