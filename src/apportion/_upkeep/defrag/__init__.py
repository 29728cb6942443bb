"""The fewest moves that free nodes, let a waiting job start, or even out the member clusters."""
