"""The engine, run live on a cluster.

Informers fill a `store`. The `sync` tells the engine what changed there, one `family` of objects
at a time. A decision is assumed at once, and then written; only a definite answer confirms it or
takes it back. What to write is always worked out from the objects as they are, never from the
events that led there, so a restart needs nothing but a list.
"""
