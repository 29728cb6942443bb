"""Choosing victims, by priority and reclaiming or by fair sharing."""

from apportion._admit.preemption.classical import Classic
from apportion._admit.preemption.fair import Fair
from apportion._admit.preemption.preemptor import Search, Victims, policy_text

__all__ = ["Classic", "Fair", "Search", "Victims", "policy_text"]
