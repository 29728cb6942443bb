"""The one node table: free room, masks and fit counts."""

from apportion._capacity.table import NodeTable

__all__ = ["NodeTable"]
