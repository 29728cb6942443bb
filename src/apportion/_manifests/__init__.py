"""Kubernetes objects to the model, and decisions back to their status."""
