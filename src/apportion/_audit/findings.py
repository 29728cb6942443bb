"""A finding, the names of the rules, and how one is silenced."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, get_args

from msgspec import Struct

from apportion._files.schema import likely
from apportion._manifests.annotations import AUDIT_IGNORE
from apportion._manifests.objects import Object
from apportion._model.errors import InputError

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
# Users keep these names in annotations and scripts, so they never change.
Rule = Literal[
    "missing-flavor",
    "missing-cluster-queue",
    "missing-local-queue",
    "missing-admission-check",
    "missing-topology",
    "missing-priority-class",
    "missing-cluster",
    "kind-not-in-input",
    "queue-inactive",
    "queue-selects-no-namespace",
    "namespace-not-selected",
    "queue-unused",
    "flavor-matches-no-node",
    "flavor-taint-not-tolerated",
    "quota-beyond-hardware",
    "hardware-without-quota",
    "borrowing-without-effect",
    "preemption-without-effect",
    "refused-by-webhook",
    "misspelt-field",
    "policy-selects-nothing",
    "policy-shadowed",
    "policy-without-cluster",
    "rollout-cannot-finish",
    "work-stranded",
]
RULES: tuple[Rule, ...] = get_args(Rule)


class Finding(Struct, frozen=True):
    rule: Rule
    severity: Severity
    object: str  # such as "ClusterQueue research"
    message: str  # what is wrong
    effect: str
    fix: str
    # What tells it from the rule's other findings on the object: a name, a resource or a field.
    about: str = ""

    @property
    def identity(self) -> tuple[str, str, str, bool]:
        """Equal for two findings that differ only in their figures."""
        return self.rule, self.object, self.about, self.severity == "note"


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """Each finding once, the most severe first."""
    return sorted(
        set(findings),
        key=lambda f: (SEVERITIES.index(f.severity), f.object, f.rule, f.about, f.message),
    )


def silenced(objects: Iterable[Object], ignore: Sequence[str]) -> set[tuple[str, str]]:
    """The rules to leave out, each with its object in lower case, or "" for all objects."""
    return {*_annotated(objects), *map(_ignored, ignore)}


def _annotated(objects: Iterable[Object]) -> Iterator[tuple[str, str]]:
    for obj in objects:
        if AUDIT_IGNORE in obj.meta.annotations:
            for rule in obj.meta.annotations[AUDIT_IGNORE].replace(",", " ").split():
                if rule not in RULES:
                    raise obj.error(f"metadata.annotations.{AUDIT_IGNORE}", _no_such_rule(rule))
                yield rule, obj.subject.lower()


def _ignored(argument: str) -> tuple[str, str]:
    rule, _, name = argument.partition("=")
    if rule not in RULES:
        raise InputError(_no_such_rule(rule), field="--ignore")
    return rule, (name if " " in name else name.replace("/", " ", 1)).lower()


def _no_such_rule(name: str) -> str:
    return f"audit has no rule {name[:40]!r}{likely(name, RULES)}"
