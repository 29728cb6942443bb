"""Readers of job traces: Alibaba's lists, a plain CSV and Kueue's generator."""

from apportion._simulation.traces.generator import is_generator, read_generator
from apportion._simulation.traces.jobs import JobTrace
from apportion._simulation.traces.tables import is_job_table, read_job_table

__all__ = ["JobTrace", "is_generator", "is_job_table", "read_generator", "read_job_table"]
