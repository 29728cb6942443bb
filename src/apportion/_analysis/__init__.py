"""Answers that take more than one plan. It uses only the engine's interface.

`explanation` follows one piece of work through the stages. If the work waits, `candidates` guesses
which `changes` to the input would help, and `search` keeps those that a new plan confirms.
"""
