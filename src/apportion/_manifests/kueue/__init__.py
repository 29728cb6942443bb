"""Kueue's objects: reading them, forming Workloads from jobs, and writing their status."""
