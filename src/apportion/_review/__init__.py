"""What a change of configuration does to each team, whether or not any work is in the input."""

from apportion._audit import FleetSetup
from apportion._review import hardware, kueue_configuration, namespaces, objects, policies, queues
from apportion._review.changes import AccessChange, ConfigurationChanges, ObjectChange, QuotaChange

__all__ = ["AccessChange", "ConfigurationChanges", "ObjectChange", "QuotaChange", "review"]


def review(old: FleetSetup, new: FleetSetup) -> ConfigurationChanges:
    """Each list has the harm first."""
    found = [*queues.changes(old, new), *policies.changes(old, new), *namespaces.changes(old, new)]
    found += (*hardware.outside_flavors(old, new), *kueue_configuration.changes(old, new))
    changed = objects.changes(old, new)
    found += objects.lost_priority_classes(old, new)
    quota = [each for each in found if isinstance(each, QuotaChange)]
    access = {each for each in found if isinstance(each, AccessChange)}
    return ConfigurationChanges(
        sorted(quota, key=lambda each: not each.harm),
        sorted(access, key=lambda each: (not each.harm, each.object, each.change, each.message)),
        changed,
    )
