"""The filters that depend on other pods. Those on labels and taints are in `_capacity.masks`."""
