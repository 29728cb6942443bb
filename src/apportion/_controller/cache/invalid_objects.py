"""What is wrong with single objects: logged once, and kept until the object is repaired."""

import logging
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from msgspec.structs import replace

from apportion._manifests.memo import Slots, slots
from apportion._manifests.objects import Object, Ref
from apportion._model.errors import InputError, InputWarning

log = logging.getLogger(__name__)

T = TypeVar("T")


class InvalidObjects:
    """An object may be read in several ways. It is invalid if any of them fails."""

    def __init__(self) -> None:
        self.on_new: Callable[[Ref], None] = lambda ref: None
        self.problems: dict[Ref, str] = {}
        self._found_in: dict[Ref, Object] = {}  # the version that each problem is known to hold for
        self._logged: Slots[bool] = slots()

    def problem(self, ref: Ref) -> str:
        return self.problems.get(ref, "")

    def read(self, obj: Object, read: Callable[[Object], T]) -> T | None:
        """What an object reads as, or None if it is malformed."""
        try:
            value = read(obj)
        except InputError as error:
            self.add(obj, error)
            return None
        if self.problems and self._found_in.get(obj.ref) is not obj:
            self.forget(obj.ref)
        return value

    def add(self, obj: Object, error: InputError) -> None:
        if self._found_in.get(obj.ref) is obj:
            return
        subject = "" if error.subject == obj.subject else error.subject
        parts = ("it cannot be read", subject, error.field, error.problem)
        problem = ": ".join(filter(None, parts))
        self.problems[obj.ref], self._found_in[obj.ref] = problem, obj
        if self._is_new((obj.ref, obj.meta.uid, problem)):
            log.warning("malformed object", extra={"object": obj.subject, "problem": problem})
            self.on_new(obj.ref)

    def forget(self, ref: Ref) -> None:
        self.problems.pop(ref, None)
        self._found_in.pop(ref, None)

    def recheck(self) -> None:
        """Have the next read of each object decide afresh, since what it refers to has changed."""
        self._found_in.clear()

    def warn(self, warnings: Iterable[InputWarning]) -> None:
        for each in filter(self._is_new, warnings):
            log.warning(each.message, extra={"object": each.subject, "field": each.field})

    def _is_new(self, entry: Hashable) -> bool:
        if slot := self._logged(entry):
            return False
        slot.append(True)
        return True


def read_without_annotations(obj: Object, read: Callable[[Object], T]) -> T | None:
    """No server validates annotations, so a malformed object can often be read without them."""
    try:
        return read(replace(obj, meta=replace(obj.meta, annotations={})))
    except InputError:
        return None
