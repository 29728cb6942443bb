"""The releases of Kueue and Karmada that are modelled, and those that an input shows."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from apportion._files.schema import Schema
from apportion._manifests.objects import Object

VERSION_LABEL = "app.kubernetes.io/version"
_KARMADAS = ("karmada-scheduler", "karmada-controller-manager", "karmada-agent", "karmada-webhook")
_VERSION = re.compile(r"v?([0-9]{1,4})\.([0-9]{1,4})(?:\.[0-9]{1,4}[\w.+-]{0,60})?")


class Version(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


KUEUE_RELEASE = Version(0, 20)
KARMADA_RELEASE = Version(1, 19)
# Both were recorded from the main branch, before that release was made.
MODELLED = {"Kueue": f"{KUEUE_RELEASE} (ff69552e)", "Karmada": f"{KARMADA_RELEASE} (f8fdd02d)"}


class _Container(Schema, frozen=True):
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class ProgramSpec(Schema, frozen=True):
    containers: tuple[_Container, ...] = ()


def pod_spec_field(obj: Object) -> str:
    return "spec" if obj.kind == "Pod" else "spec.template.spec"


def is_karmadas(obj: Object) -> bool:
    """Whether a Deployment is one of those that place, propagate and enforce quotas."""
    return obj.name.endswith(_KARMADAS)


def release_of(programs: Iterable[Object], project: str) -> Version | None:
    """By the image's tag, or else the version label, of the first Deployment or Pod with one."""
    for obj in programs:
        for container in obj.decode(ProgramSpec, pod_spec_field(obj)).containers:
            if release := release_in(container.image, project):
                return release
        if release := _parsed(obj.meta.labels.get(VERSION_LABEL, "")):
            return release
    return None


def release_in(image: str, project: str) -> Version | None:
    """By its tag, if the image is one of the project's."""
    name, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    return _parsed(tag) if project in name else None


def _parsed(version: str) -> Version | None:
    found = _VERSION.fullmatch(version)
    return Version(int(found[1]), int(found[2])) if found else None


def feature_gates(obj: Object) -> Iterator[tuple[str, bool]]:
    """Those that a program is given on its command line."""
    for container in obj.decode(ProgramSpec, pod_spec_field(obj)).containers:
        for listed in re.findall(r"--feature-gates[= ](\S+)", " ".join(container.args)):
            pairs = (each.partition("=") for each in listed.split(",") if each)
            yield from ((name, is_true(value)) for name, _, value in pairs)


def is_true(text: str) -> bool:
    return text.lower() in ("true", "t", "1")
