"""Work that is yet to arrive. Equal jobs share one template until their time comes."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from apportion._model.events import HUB
from apportion._model.work import MappedCopies, Work
from apportion._model.workloads import Workload


class Arrival(Struct, frozen=True, gc=False):
    """Times are in seconds."""

    at: float
    key: str
    template: Work
    run_time: float | None  # None for work that never ends
    limit: float | None = None  # a maximum run time that its template does not declare
    cluster: str = HUB
    is_estimate: bool = False  # queues plan by `limit`, but the work is not stopped at it
    recorded_wait: float | None = None  # how long it really waited, if its trace says

    def work(self, created: float) -> Work:
        """The template under this arrival's key, created at a time."""
        template = self.template
        if self.key == template.key and created == template.created and self.limit is None:
            return template
        renamer = _Renamer(template.key, self.key, created, self.limit, self.is_estimate)
        binding = template.binding
        return replace(
            template,
            key=self.key,
            created=created,
            workloads=tuple([renamer.workload(each) for each in template.workloads]),
            binding=binding and replace(binding, key=renamer.key(binding.key)),
            copies=template.copies and MappedCopies(template.copies, renamer.workload),
        )


class UniqueNames:
    """Gives out each name once. One that is taken gets `~2`, `~3` and so on."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._uses = dict.fromkeys(taken, 1)

    def take(self, name: str) -> str:
        unique = name
        while unique in self._uses:
            self._uses[name] += 1
            unique = f"{name}~{self._uses[name]}"
        self._uses[unique] = 1
        return unique


class _Renamer(Struct, frozen=True, gc=False):
    """Gives a template's Workloads and binding the key and the time of one arrival."""

    old: str
    new: str
    created: float
    limit: float | None
    is_estimate: bool

    def key(self, key: str) -> str:
        """The key of a Workload or binding, which may be named unlike the work itself."""
        if key == self.old:
            return self.new
        if key.endswith(f":{self.old}"):
            return key.removesuffix(self.old) + self.new
        return key if self.old == self.new else f"{key} of {self.new}"

    def workload(self, workload: Workload) -> Workload:
        key, is_enforced = self.key(workload.key), not (self.limit is None or self.is_estimate)
        return replace(
            workload,
            key=key,
            name=workload.name if key == workload.key else key.rpartition("/")[2],
            created=self.created,
            queued_at=None,
            max_run_time=workload.max_run_time if self.limit is None else self.limit,
            max_execution_time=self.limit if is_enforced else workload.max_execution_time,
        )
