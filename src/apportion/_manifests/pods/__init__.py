"""Pods and pod templates: what they request, and which nodes they accept."""
