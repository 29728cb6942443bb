"""What in a cluster the controller would leave undriven, or its webhook unguarded."""
