"""The client of a Kubernetes API server, and snapshots taken with it."""
