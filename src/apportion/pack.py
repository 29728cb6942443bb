"""Eru's deploy strategies and CPU planner, on plain numbers."""

from apportion._pack.cpu_pool import CpuPool
from apportion._pack.slots import AlreadyFilled, InsufficientCapacity, Slots, deploy

__all__ = ["AlreadyFilled", "CpuPool", "InsufficientCapacity", "Slots", "deploy"]
