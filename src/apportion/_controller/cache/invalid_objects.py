"""What is wrong with single objects: logged, and kept until the object is put right."""

import logging
from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec.structs import replace

from apportion._controller.metrics import ControllerMetrics
from apportion._manifests.environment import Environment
from apportion._manifests.join.owners import WorkRecord
from apportion._manifests.join.work import described
from apportion._manifests.objects import Object, Ref
from apportion._manifests.pods.templates import remember
from apportion._model.errors import InputError, InputWarning
from apportion._model.work import Work

log = logging.getLogger(__name__)

T = TypeVar("T")

MALFORMED = "it cannot be read"


class InvalidObjects:
    def __init__(self, metrics: ControllerMetrics) -> None:
        self.on_new: Callable[[Ref], None] = lambda ref: None
        self._problems: dict[Ref, str] = {}
        self._logged: dict[InputWarning, None] = {}
        metrics.malformed.set_function(self._problems.__len__)

    def about(self, ref: Ref) -> str:
        return self._problems.get(ref, "")

    def reading(self, obj: Object, read: Callable[[Object], T]) -> T | None:
        """What an object reads as, or None if it is malformed."""
        try:
            value = read(obj)
        except InputError as error:
            self.add(obj, error)
            return None
        if self._problems:
            self.forget(obj.ref)
        return value

    def add(self, obj: Object, error: InputError) -> None:
        subject = "" if error.subject == obj.subject else error.subject
        problem = ": ".join(filter(None, (MALFORMED, subject, error.field, error.problem)))
        if self._problems.get(obj.ref) != problem:
            self._problems[obj.ref] = problem
            log.warning("malformed object", extra={"object": obj.subject, "problem": problem})
            self.on_new(obj.ref)

    def forget(self, ref: Ref) -> None:
        self._problems.pop(ref, None)

    def warn(self, notices: Iterable[InputWarning]) -> None:
        """Log each notice once."""
        for notice in notices:
            if notice not in self._logged:
                remember(self._logged, notice, None)
                log.warning(notice.message, extra={"object": notice.subject, "field": notice.field})


def check_annotations(obj: Object, env: Environment) -> None:
    """Raise now what describing the object's work would raise later."""
    if obj.meta.annotations:
        described(Work(""), env, WorkRecord(obj.ref, obj), None, None)


def salvaged(obj: Object, read: Callable[[Object], T]) -> T | None:
    """What a malformed object reads as without its annotations, which no server validates."""
    bare = replace(obj, meta=replace(obj.meta, annotations={}))
    try:
        return read(bare)
    except InputError:
        return None
