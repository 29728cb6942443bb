"""`audit`: what is wrong with a fleet before any job meets it.

`refusals` reads the objects as they were given. The other rules read a `FleetSetup`, in which the
admit and place stages have built their own view of the queues and clusters.
"""

from apportion._audit.findings import RULES, Finding, Severity
from apportion._audit.run import find_all, read_setup
from apportion._audit.setup import FleetSetup, QueueSetup

__all__ = ["RULES", "Finding", "FleetSetup", "QueueSetup", "Severity", "find_all", "read_setup"]
