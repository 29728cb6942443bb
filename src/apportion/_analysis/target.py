"""Finding the work that a key, an alias or an abbreviation names."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

from msgspec import Struct

from apportion._model.errors import InputError
from apportion._model.events import Put
from apportion._model.work import Work

_MOST_SUGGESTED = 5
_MOST_COMPARED = 2000  # difflib takes about 20 µs a name


class ExplainTarget(Struct, frozen=True, order=True):
    """The key of a piece of work, and perhaps of one of its Workloads."""

    work: str
    workload: str = ""  # one of the work's several Workloads, if only that is meant
    pod: str = ""  # the key of one of its Pods, if it was named by that

    @property
    def key(self) -> str:
        return self.workload or self.work


def find_target(name: str, events: Sequence[Put], aliases: Mapping[str, str]) -> ExplainTarget:
    """The work with this key or alias, or with a key that it abbreviates, as `lab/train` does."""
    targets = targets_by_key(events, aliases)
    # A member's Workload that the plan would create has the work's key after `NAME:`.
    for key in (name, name.partition(":")[2]):
        if key in targets:
            return targets[key]
    found = sorted({target for key, target in targets.items() if _abbreviates(name, key)})
    if len(found) == 1:
        return found[0]
    if found:
        keys = ", ".join(target.key for target in found[:_MOST_SUGGESTED])
        more = f" and {len(found) - _MOST_SUGGESTED:,} more" if len(found) > _MOST_SUGGESTED else ""
        raise InputError(f"{name!r} could mean {keys}{more}; give the whole key")
    similar = _similar(name, list(targets))
    hint = "`apportion plan --all` lists the keys"
    if similar:
        hint = f"did you mean {', '.join(similar)}?"
    raise InputError(f"no work that needs planning is named {name!r}; {hint}")


def targets_by_key(events: Sequence[Put], aliases: Mapping[str, str]) -> dict[str, ExplainTarget]:
    targets = dict(_targets(events))
    return targets | {alias: targets[key] for alias, key in aliases.items() if key in targets}


def _targets(events: Sequence[Put]) -> Iterator[tuple[str, ExplainTarget]]:
    for event in events:
        if isinstance(work := event.value, Work):
            copies = work.copies.existing.values() if work.copies else ()
            for workloads in (work.workloads, *copies):
                for each in workloads:
                    yield each.key, ExplainTarget(work.key, each.key if len(workloads) > 1 else "")
            if work.binding:
                yield work.binding.key, ExplainTarget(work.key)
            yield work.key, ExplainTarget(work.key)


def _name_of(key: str) -> str:
    return key.rpartition("/")[2]


def _abbreviates(name: str, key: str) -> bool:
    if not key.endswith(_name_of(name)):
        return False
    steps = key.partition(":")[2].split("/") if ":" in key else key.split("/")
    given = [*name.lower().split("/")[:-1], _name_of(name)]
    return given in (steps[-len(given) :], [steps[0], steps[-1]])


def _similar(name: str, keys: list[str]) -> list[str]:
    """The keys that a misspelt name most likely means."""
    by_name: dict[str, list[str]] = {}
    for key in sorted(keys):
        by_name.setdefault(_name_of(key), []).append(key)
    wanted, bigrams = _name_of(name), _bigrams(_name_of(name))
    closest = sorted(by_name, key=lambda each: -len(bigrams & _bigrams(each)))[:_MOST_COMPARED]
    names = get_close_matches(wanted, closest, _MOST_SUGGESTED)
    names += [each for each in closest if wanted and wanted in each and each not in names]
    return [key for each in names for key in by_name[each]][:_MOST_SUGGESTED]


def _bigrams(text: str) -> set[str]:
    return {text[at : at + 2] for at in range(len(text) - 1)}
