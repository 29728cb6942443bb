"""The command line: one thin module per command. Each imports its engine only when it runs."""

from apportion._cli.app import main

__all__ = ["main"]
