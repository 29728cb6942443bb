"""Karmada's objects: clusters, propagation policies and bindings."""

from apportion._manifests.karmada.bindings import BINDINGS, read_binding, resource_of
from apportion._manifests.karmada.clusters import CLUSTER, read_cluster
from apportion._manifests.karmada.interpreters import Interpreters
from apportion._manifests.karmada.policies import POLICIES, Policies
from apportion._manifests.karmada.propagation import refresh_binding
from apportion._manifests.karmada.status import write_binding
from apportion._manifests.karmada.warnings import warnings_for

__all__ = [
    "BINDINGS",
    "CLUSTER",
    "POLICIES",
    "Interpreters",
    "Policies",
    "read_binding",
    "read_cluster",
    "refresh_binding",
    "resource_of",
    "warnings_for",
    "write_binding",
]
