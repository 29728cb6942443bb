"""The changes that a review of two configurations finds."""

from typing import Literal

from msgspec import Struct


class QuotaChange(Struct, rename="camel", frozen=True):
    """One resource of a queue. It has nothing while it can admit no work."""

    object: str  # a ClusterQueue, or a LocalQueue that leads to another one
    namespaces: tuple[str, ...]  # of its LocalQueues
    flavor: str
    resource: str
    guaranteed_before: str  # the nominal quota
    guaranteed_after: str
    most_before: str  # with all that it could borrow
    most_after: str
    harm: bool


Aspect = Literal[
    "admission", "namespaces", "checks", "hardware", "preemption", "clusters", "limits", "priority"
]


class AccessChange(Struct, frozen=True):
    """A change in who may use a queue or policy, where its work can run, or who may preempt it."""

    object: str
    change: Aspect
    message: str
    harm: bool = False


class ObjectChange(Struct, frozen=True):
    object: str
    change: Literal["added", "removed", "changed"]
    fields: tuple[str, ...] = ()


class ConfigurationChanges(Struct):
    quota: list[QuotaChange] = []
    access: list[AccessChange] = []
    objects: list[ObjectChange] = []

    def __bool__(self) -> bool:
        return bool(self.quota or self.access or self.objects)
