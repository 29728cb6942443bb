"""Karmada's objects: clusters, propagation policies and bindings."""

from apportion._manifests.karmada.bindings import read_binding, resource_of
from apportion._manifests.karmada.clusters import read_cluster
from apportion._manifests.karmada.detector import Detector
from apportion._manifests.karmada.dispatch import Dispatch
from apportion._manifests.karmada.failover import read_failover
from apportion._manifests.karmada.policies import Policies
from apportion._manifests.karmada.propagation import refresh_binding, resized
from apportion._manifests.karmada.status import write_binding
from apportion._manifests.karmada.warnings import warnings_for

__all__ = [
    "Detector",
    "Dispatch",
    "Policies",
    "read_binding",
    "read_cluster",
    "read_failover",
    "refresh_binding",
    "resized",
    "resource_of",
    "warnings_for",
    "write_binding",
]
