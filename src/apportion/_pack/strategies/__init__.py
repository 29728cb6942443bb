"""How each strategy chooses among the nodes that a pod fits on."""
