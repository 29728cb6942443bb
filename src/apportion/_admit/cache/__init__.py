"""The state of the admit stage: queues, cohorts, quota usage and workloads."""
