"""Replay a trace of LLM requests over simulated replicas, to compare routing policies."""
