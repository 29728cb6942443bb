"""One engine for quota, cluster, node and LLM replica decisions.

The public API is what this module, `apportion.pack` and `apportion.route` list in `__all__`.
"""

from typing import TYPE_CHECKING

from apportion._model.errors import InputError

if TYPE_CHECKING:
    from apportion._api.plans import Plan, plan

__all__ = ["InputError", "Plan", "plan"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Imported on first use, so that `apportion --help` and the router load no planner.
        if name in __all__:
            from apportion._api import plans

            return getattr(plans, name)
        raise AttributeError(f"module 'apportion' has no attribute {name!r}")
