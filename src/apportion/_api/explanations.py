"""Explaining one piece of work."""

from apportion._api.progress import Progress
from apportion._engine import Engine, Options
from apportion._engine.explain import Explanation, explain, find_target
from apportion._manifests import Fleet


def make_explanation(
    key: str,
    fleet: Fleet,
    options: Options,
    plans: int | None = None,
    progress: Progress | None = None,
) -> Explanation:
    target = find_target(key, fleet.events, fleet.aliases)
    if progress:
        progress.begin("Planning, and trying changes")
    return explain(Engine(options), target, fleet.events, fleet.latest, plans)
