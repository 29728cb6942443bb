"""Topology-aware scheduling: assigning pods to racks, blocks and hosts."""
