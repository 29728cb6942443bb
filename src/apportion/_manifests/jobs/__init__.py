"""Job kinds: the pods that each wants, and how Kueue queues them."""
