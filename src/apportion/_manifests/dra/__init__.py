"""Dynamic resource allocation. It is imported only for an input that uses it."""
