"""HTTP/1.1 messages, without I/O.

Nothing is passed through as it came. Each message is parsed, then framed afresh, so that client
and backend cannot disagree about where it ends.
"""
