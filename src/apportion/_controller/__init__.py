"""The engine, run live on a cluster.

Informers fill a store. `cache.sync` joins what changed there into work, and tells the engine. A
decision is assumed at once and then written; only a definite answer confirms it or takes it back.
The `reconcilers` work out each write from the objects as they are, never from the events that led
there, so a restart needs nothing but a list.
"""
