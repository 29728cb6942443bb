"""The cluster's objects as last seen, and the engine's state kept equal to them."""
