"""The engine and the router's picker, driven in virtual time.

For jobs, `scenario` turns manifests and `traces` into arrivals, `simulator` plays them, and
`statistics` sums the run up as `results`. `requests` does the same for LLM requests.
"""
