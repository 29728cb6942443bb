"""The admission webhook, which does for new and edited objects what Kueue's did.

It is a process of its own, so that it answers while the controller waits, restarts or is busy.
Every replica does the same, and none leads: they agree through the objects that they write.
"""
