"""One node's cores, for callers who track what is free themselves."""

from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from math import ceil

from apportion._capacity.cores import CpuPlan, FreeCores
from apportion._model.errors import InputError
from apportion._pack.slots import whole

_MOST_PLANS = 1_000_000


class CpuPool:
    """The free shares of each core, and the free bytes of the node and of its NUMA zones.

    `numa` gives each core's zone. `share_base` shares make one CPU, and at most `max_share` cores
    may be split between instances, or any number for -1.
    """

    def __init__(
        self,
        cores: Mapping[str, int],
        memory: int,
        numa: Mapping[str, str] | None = None,
        numa_memory: Mapping[str, int] | None = None,
        share_base: int = 100,
        max_share: int = -1,
    ) -> None:
        if not whole("share_base", share_base):
            raise InputError("expected 1 or more", field="share_base")
        self._free = FreeCores(
            {str(core): whole("cores", shares) for core, shares in cores.items()},
            whole("memory", memory),
            {str(core): str(zone) for core, zone in (numa or {}).items()},
            {str(zone): whole("numa_memory", free) for zone, free in (numa_memory or {}).items()},
            int(share_base),
            -1 if max_share == -1 else whole("max_share", max_share),
        )

    def plans(self, cpu: float | str | Decimal | Fraction, memory: int = 0) -> list[CpuPlan]:
        """As many instances as fit together, each with its `cores` (shares by core) and `zone`.

        `cpu` counts as the decimal that it prints as, and is rounded up to a whole share. The
        pool is not changed.
        """
        try:
            exact = cpu if isinstance(cpu, Fraction) else Fraction(str(float(cpu)))
        except (TypeError, ValueError, OverflowError):
            exact = Fraction(0)
        if exact <= 0:
            raise InputError(f"expected a number above zero, got {cpu!r}", field="cpu")
        free, memory = self._free, whole("memory", memory)
        shares = ceil(exact * free.share_base)
        if sum(free.cores.values()) > shares * _MOST_PLANS and free.memory >= memory * _MOST_PLANS:
            raise InputError(f"more than {_MOST_PLANS:,} would fit, too many to list", field="cpu")
        return free.plans(shares, memory)
