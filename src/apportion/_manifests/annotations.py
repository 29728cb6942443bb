"""The `apportion.dev/` annotations, and other settings that are kept as text in metadata."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from fractions import Fraction
from math import ceil

from msgspec import Struct

from apportion._files.schema import likely
from apportion._manifests.objects import Object
from apportion._manifests.values import read_amount, read_duration
from apportion._model.errors import InputWarning
from apportion._model.pods import WHOLE_GPU
from apportion._model.quantities import MEMORY
from apportion._model.work import STRATEGIES, Strategy

PREFIX = "apportion.dev/"
STRATEGY, LIMIT, RUN_TIME = f"{PREFIX}strategy", f"{PREFIX}limit", f"{PREFIX}run-time"
BACKFILL, PIN_CORES = f"{PREFIX}backfill", f"{PREFIX}pin-cores"
GPU_DEVICE, PINNED_CORES = f"{PREFIX}gpu-device", f"{PREFIX}pinned-cores"
CORES, NUMA, NUMA_MEMORY = f"{PREFIX}cores", f"{PREFIX}numa", f"{PREFIX}numa-memory"
SHARE_BASE, MAX_SHARE = f"{PREFIX}share-base", f"{PREFIX}max-share"
AUDIT_IGNORE = f"{PREFIX}audit-ignore"
ASSUMED = f"{PREFIX}assumed"
TEMPLATE_HASH = f"{PREFIX}template-hash"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
GPU_FRACTION, GPU_MEMORY = "gpu-fraction", "gpu-memory"
# With these values, the owner of a Pod asks autoscalers not to evict it.
DO_NOT_EVICT = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
DEFAULT_SHARES = 100

NAMES = [
    name.removeprefix(PREFIX)
    for name in (
        *(STRATEGY, LIMIT, RUN_TIME, BACKFILL, PIN_CORES, GPU_DEVICE, PINNED_CORES),
        *(CORES, NUMA, NUMA_MEMORY, SHARE_BASE, MAX_SHARE, AUDIT_IGNORE, TEMPLATE_HASH, ASSUMED),
    )
]
_MOST_CORES = 8192
_CORE_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_FLAGS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class MetadataReader(Struct, frozen=True, gc=False):
    """An object's annotations or labels, read as typed values."""

    obj: Object
    values: Mapping[str, str]
    field: str = "metadata.annotations"

    def flag(self, name: str) -> bool:
        flag = _FLAGS.get(self.values.get(name, "false").lower())
        if flag is None:
            raise self._error(name, '"true" or "false"')
        return flag

    def number(self, name: str, least: int = 0) -> int | None:
        return self._whole(name, self.values[name], least) if name in self.values else None

    def duration(self, name: str) -> float | None:
        if name not in self.values:
            return None
        return read_duration(self.obj, f"{self.field}.{name}", self.values[name])

    def strategy(self) -> Strategy | None:
        if (text := self.values.get(STRATEGY)) is None:
            return None
        for strategy in STRATEGIES:
            if strategy == text:
                return strategy
        raise self._error(STRATEGY, f"one of {', '.join(STRATEGIES)}", likely(text, STRATEGIES))

    def gpu_share(self) -> int:
        """Thousandths of a device, rounded up."""
        text = self.values.get(GPU_FRACTION, "0").strip()
        if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,30}", text) or Fraction(text) > 1:
            raise self._error(GPU_FRACTION, 'a share of one GPU from 0 to 1, such as "0.46"')
        return ceil(Fraction(text) * WHOLE_GPU)

    def shares_by_core(self, name: str, default: int) -> dict[str, int]:
        """From a list such as `0-3,4=50`."""
        return {
            core: self._whole(name, shares, 0) if shares else default
            for core, shares in self._by_core(name, "cores such as 0-7,12 or 0-3=100,4=50")
        }

    def zones_by_core(self) -> dict[str, str]:
        expected = "cores and their zones, such as 0-7=0,8-15=1"
        zones = dict(self._by_core(NUMA, expected))
        if not all(zones.values()):
            raise self._error(NUMA, expected)
        return zones

    def memory_by_zone(self) -> dict[str, int]:
        field = f"{self.field}.{NUMA_MEMORY}"
        pairs = list(self._pairs(NUMA_MEMORY))
        if not all(zone and amount for zone, amount in pairs):
            raise self._error(NUMA_MEMORY, "zones and their memory, such as 0=64Gi,1=64Gi")
        return {zone: read_amount(self.obj, field, MEMORY, amount) for zone, amount in pairs}

    def misspelt(self) -> Iterator[InputWarning]:
        for name in self.values:
            short = name.removeprefix(PREFIX)
            if name.startswith(PREFIX) and short not in NAMES:
                for close in get_close_matches(short[:253], NAMES, n=1, cutoff=0.75):
                    message = f"unknown annotation, ignored; did you mean {PREFIX}{close}?"
                    yield self.obj.warning(f"{self.field}.{name}", message)

    def _pairs(self, name: str) -> Iterator[tuple[str, str]]:
        for item in self.values.get(name, "").split(","):
            if item.strip():
                left, _, right = item.partition("=")
                yield left.strip(), right.strip()

    def _by_core(self, name: str, expected: str) -> Iterator[tuple[str, str]]:
        listed = 0
        for cores, value in self._pairs(name):
            match = _CORE_RANGE.fullmatch(cores)
            if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
                raise self._error(name, expected)
            if (listed := listed + len(span)) > _MOST_CORES:
                raise self._error(name, f"at most {_MOST_CORES:,} cores")
            yield from ((str(core), value) for core in span)

    def _whole(self, name: str, text: str, least: int) -> int:
        if not re.fullmatch(r"-?[0-9]{1,10}", text.strip()) or not least <= int(text) < 2**31:
            raise self._error(name, f"a whole number from {least} to {2**31 - 1:,}")
        return int(text)

    def _error(self, name: str, expected: str, hint: str = "") -> Exception:
        problem = f"expected {expected}, got {self.values[name][:40]!r}{hint}"
        return self.obj.error(f"{self.field}.{name}", problem)


def annotations_of(obj: Object) -> MetadataReader:
    return MetadataReader(obj, obj.meta.annotations)


def labels_of(obj: Object) -> MetadataReader:
    return MetadataReader(obj, obj.meta.labels, "metadata.labels")
