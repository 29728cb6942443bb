"""kube-scheduler's score plugins, each over all feasible nodes at once."""
