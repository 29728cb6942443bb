"""Reducing an object to the fields that a decision reads."""
