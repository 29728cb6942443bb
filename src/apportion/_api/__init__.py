"""The calls behind the commands and the public API. Each reads input and runs the engine."""
