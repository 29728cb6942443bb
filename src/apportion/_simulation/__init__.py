"""The engine and the picker, driven in virtual time."""
