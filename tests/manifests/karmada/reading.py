from apportion._files import Document
from apportion._manifests.karmada import Policies, read_binding
from apportion._manifests.objects import Object


def parsed(raw):
    return Object.of(Document(raw, "fleet.yaml"))


def read(raw):
    return read_binding(parsed(raw), "web")


def policies(*raws):
    return Policies(map(parsed, raws))
