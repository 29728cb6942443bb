"""What it takes to meet targets for the wait, found by simulating.

`targets` judges one simulation. `search` looks for the cheapest counts, of nodes (`purchases`) or
of replicas, and `splits` for the best division of today's quota.
"""
