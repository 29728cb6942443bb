"""Joining each job with its Workloads, its Pods, its binding and its copies in member clusters."""
