"""The calls behind the commands and the public API: read, decide, present."""
