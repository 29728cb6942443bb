"""Policies for `--node-scorer` and `--cluster-ranker`."""

import numpy as np

GPU = "nvidia.com/gpu"


def fullest(pod, nodes):
    """Fill the nodes whose GPUs are most used, and keep pods that need none off the others."""
    if GPU not in pod.requests:
        return nodes.allocatable(GPU) == 0
    return 1 - nodes.free(GPU) / nodes.allocatable(GPU)


def west_first(work, clusters):
    return np.where(clusters.names == "west", 1, 0.5)
