"""Reducing an object to the fields that a decision reads."""

from apportion._manifests.redaction.allow_list import redacted

__all__ = ["redacted"]
