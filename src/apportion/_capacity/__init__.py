"""The node table: each node's free capacity, and how many pods of a kind fit on it."""

from apportion._capacity.table import NodeTable

__all__ = ["NodeTable"]
