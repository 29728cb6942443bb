"""Flavor assignment: what one workload could get from its ClusterQueue now."""
