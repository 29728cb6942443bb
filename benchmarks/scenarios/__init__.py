"""Generators of the benchmarks' inputs."""
