"""Joining each job with its Workloads, its Pods, its binding and its copies in member clusters."""

from apportion._manifests.join.join import Join
from apportion._manifests.join.objects import JoinedWork, WorkObjects
from apportion._manifests.join.reader import ObjectReader

__all__ = ["Join", "JoinedWork", "ObjectReader", "WorkObjects"]
