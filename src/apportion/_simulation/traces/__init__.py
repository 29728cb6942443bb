"""Readers of job traces: Alibaba's lists, a plain CSV and Kueue's generator."""
