"""Eru's deploy strategies and CPU planner, on plain numbers."""

from apportion._pack.standalone import AlreadyFilled, CpuPool, InsufficientCapacity, Slots, deploy

__all__ = ["AlreadyFilled", "CpuPool", "InsufficientCapacity", "Slots", "deploy"]
