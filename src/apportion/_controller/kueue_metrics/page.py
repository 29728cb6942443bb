"""A leader's part of /metrics."""

import asyncio
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from apportion._controller.cache.sync import EngineSync
from apportion._controller.kueue_metrics.counters import Counters
from apportion._controller.kueue_metrics.families import Series
from apportion._controller.kueue_metrics.gauges import Gauges
from apportion._kube.tasks import run_slice

_MEASURING_SECONDS = 3  # Prometheus waits 10 by default


class KueueMetrics:
    """The engine may be read only while `between_decisions` is set."""

    def __init__(self, sync: EngineSync, between_decisions: asyncio.Event) -> None:
        self.counters = Counters(sync)
        self._sync, self._between_decisions = sync, between_decisions
        self._gauges = Series()

    async def text(self) -> bytes:
        """If the engine is too busy to be measured, the gauges are those of the last scrape."""
        gauges = Gauges(self._sync)
        with suppress(TimeoutError):
            async with asyncio.timeout(_MEASURING_SECONDS):
                await self._measure(gauges.steps())
            self._gauges = gauges.series
        parts = (_BuildInfo(), self._gauges, self.counters.series.copy())
        # Thousands of queues take seconds to format, in which the Leases must be renewed.
        return await asyncio.to_thread(lambda: b"".join(map(generate_latest, parts)))

    async def _measure(self, steps: Iterator[None]) -> None:
        while True:
            while not self._between_decisions.is_set():
                await self._between_decisions.wait()
            if run_slice(steps):
                return
            await asyncio.sleep(0)


class _BuildInfo(Collector):
    def collect(self) -> Iterator[Metric]:
        labels = dict.fromkeys(("git_commit", "build_date", "go_version"), "")
        labels["git_version"] = f"apportion-{version('apportion')}"
        labels["compiler"] = sys.implementation.name
        labels["platform"] = f"{sys.platform}/{platform.machine()}"
        family = GaugeMetricFamily("kueue_build_info", "Always 1.", labels=list(labels))
        family.add_metric(list(labels.values()), 1)
        yield family
