"""What taking nodes or a member cluster down does to the work.

`selection` finds the hardware and `budgets` the Pods that cannot be evicted. `run` plans the input
without the rest. `batches` orders the evictions, which `replay` tries on the nodes.
"""
