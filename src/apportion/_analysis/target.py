"""Which piece of work a name means."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

from msgspec import Struct

from apportion._model.errors import InputError
from apportion._model.events import Put
from apportion._model.work import Work

_NAMED = 5
_COMPARED = 2000  # difflib takes about 20 µs a name


class Target(Struct, frozen=True, order=True):
    work: str
    workload: str = ""  # one of the work's several Workloads, if only that is meant

    @property
    def key(self) -> str:
        return self.workload or self.work


def find_target(name: str, events: Sequence[Put], aliases: Mapping[str, str]) -> Target:
    """A key, another name for it, or the end of one key, such as `train` or `lab/train`."""
    targets = dict(_targets(events))
    targets |= {alias: targets[key] for alias, key in aliases.items() if key in targets}
    # A member's Workload that the plan would create has the work's key after `NAME:`.
    for key in (name, name.partition(":")[2]):
        if key in targets:
            return targets[key]
    found = sorted({target for key, target in targets.items() if _abbreviates(name, key)})
    if len(found) == 1:
        return found[0]
    if found:
        keys = ", ".join(target.key for target in found[:_NAMED])
        more = f" and {len(found) - _NAMED:,} more" if len(found) > _NAMED else ""
        raise InputError(f"{name!r} could mean {keys}{more}; give the whole key")
    near = _near(name, list(targets))
    hint = f"did you mean {', '.join(near)}?" if near else "`apportion plan --all` lists the keys"
    raise InputError(f"no work that needs planning is named {name!r}; {hint}")


def _targets(events: Sequence[Put]) -> Iterator[tuple[str, Target]]:
    for event in events:
        if isinstance(work := event.value, Work):
            copies = work.copies.existing.values() if work.copies else ()
            for workloads in (work.workloads, *copies):
                for each in workloads:
                    yield each.key, Target(work.key, each.key if len(workloads) > 1 else "")
            if work.binding:
                yield work.binding.key, Target(work.key)
            yield work.key, Target(work.key)


def _last(key: str) -> str:
    return key.rpartition("/")[2]


def _abbreviates(name: str, key: str) -> bool:
    if not key.endswith(_last(name)):
        return False
    steps = key.partition(":")[2].split("/") if ":" in key else key.split("/")
    given = [*name.lower().split("/")[:-1], _last(name)]
    return given in (steps[-len(given) :], [steps[0], steps[-1]])


def _near(name: str, keys: list[str]) -> list[str]:
    by_name: dict[str, list[str]] = {}
    for key in sorted(keys):
        by_name.setdefault(_last(key), []).append(key)
    wanted, pairs = _last(name), _pairs(_last(name))
    alike = sorted(by_name, key=lambda each: -len(pairs & _pairs(each)))[:_COMPARED]
    names = get_close_matches(wanted, alike, _NAMED)
    names += [each for each in alike if wanted and wanted in each and each not in names]
    return [key for each in names for key in by_name[each]][:_NAMED]


def _pairs(text: str) -> set[str]:
    return {text[at : at + 2] for at in range(len(text) - 1)}
