"""The flags of Karmada's own programs, where the input has their Deployments."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.objects import Object
from apportion._manifests.releases import ProgramSpec, is_true
from apportion._manifests.values import read_duration

Name = Literal["controller-manager", "scheduler", "webhook"]
# The gates that are read, each with the gate that turns on all of its maturity. All default to off.
_GATES = {
    "Failover": "AllBeta",
    "FederatedQuotaEnforcement": "AllAlpha",
    "MultiplePodTemplatesScheduling": "AllAlpha",
}
_FIELD = "spec.template.spec.containers"
_FLAG = re.compile(r"(?<!\S)--([\w-]+)(?:=(\S*)|\s+([^\s-]\S*))?")


class Program(Struct, frozen=True):
    obj: Object
    flags: Mapping[str, str]
    gates: Mapping[str, bool]

    def has_gate(self, gate: str) -> bool:
        return self.gates.get(gate, self.gates.get(_GATES[gate], False))

    def is_on(self, flag: str, *, default: bool = False) -> bool:
        return is_true(self.flags[flag] or "true") if flag in self.flags else default

    def seconds(self, flag: str, default: float) -> float:
        """The value of a flag that is a duration."""
        text = self.flags.get(flag)
        return read_duration(self.obj, f"{_FIELD}: --{flag}", text) if text else default

    def number(self, flag: str, default: float) -> float:
        if not (text := self.flags.get(flag)):
            return default
        if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,9}", text):
            raise self.obj.error(f"{_FIELD}: --{flag}", f"expected a number, got {text[:40]!r}")
        return float(text)


def find_program(hub: ClusterObjects, name: Name) -> Program | None:
    """The first Deployment that is named for the program, or runs it."""
    wanted = f"karmada-{name}"
    for obj in (each for each in hub.of(kinds.DEPLOYMENT) if each.name.endswith(name)):
        containers = obj.decode(ProgramSpec, "spec.template.spec").containers
        words = [word for each in containers for word in (*each.command, *each.args)]
        if obj.name.endswith(wanted) or any(word.endswith(f"/{wanted}") for word in words):
            flags = [(m[1], m[2] or m[3] or "") for m in _FLAG.finditer(" ".join(words))]
            listed = (text.strip("\"'") for flag, text in flags if flag == "feature-gates")
            pairs = (each.partition("=") for text in listed for each in text.split(","))
            return Program(obj, dict(flags), {gate: is_true(on) for gate, _, on in pairs})
    return None


def how_to_get(name: Name) -> str:
    """What `kubectl get` must list, in the cluster that hosts Karmada, to show its flags."""
    return f"deployment karmada-{name} -n karmada-system"
