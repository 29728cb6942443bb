"""An offline plan: the whole input applied at once, and settled."""

from collections import Counter
from collections.abc import Iterable, Sequence

from apportion._engine.decisions import Evicted
from apportion._engine.engine import Engine
from apportion._engine.outcome import Record
from apportion._model.errors import InputWarning
from apportion._model.events import Put
from apportion._model.outcome import Outcome
from apportion._model.pods import PodRequirements
from apportion._model.work import Work


def mix_of(work: Iterable[Work]) -> Counter[PodRequirements]:
    """How many pods of each shape the work has."""
    mix: Counter[PodRequirements] = Counter()
    for each in work:
        for pod_set in each.pod_sets:
            mix[pod_set.template.requirements] += pod_set.count
    return mix


def load(engine: Engine, events: Sequence[Put]) -> list[Put]:
    """Apply the input. Under `isolated`, work is held back and returned, to be tried alone."""
    work = [event.value for event in events if isinstance(event.value, Work)]
    held_back = []
    for event in events:
        if engine.state.options.isolated and isinstance(event.value, Work):
            engine.intake.adopt(event.value, event.cluster)
            held_back.append(event)
        else:
            engine.apply(event)
    if any(engine.state.sites_with_nodes()):
        engine.expect(mix_of(work))
    return held_back


def plan(
    engine: Engine, events: Sequence[Put], start: float, notices: Iterable[InputWarning]
) -> Outcome:
    held_back = load(engine, events)
    engine.settle(start)
    record = Record(engine)
    for task in engine.state.tasks.values():
        record.add(task)
    victims: set[str] = set()
    for event in held_back:
        with engine.transaction():
            _decide_alone(engine, event, record, victims)
    return record.outcome(notices)


def settle_for(key: str, engine: Engine, events: Sequence[Put], start: float) -> None:
    """Plan, and leave the engine as it stood when one piece of work had its final decision."""
    held_back = load(engine, events)
    engine.settle(start)
    for event in held_back if key in engine.state.tasks else ():
        with engine.transaction() as attempt:
            engine.apply(event)
            if any(isinstance(d, Evicted) and d.work == key for d in engine.settle(engine.now)):
                attempt.commit()
                return
    for event in held_back:
        if isinstance(event.value, Work) and event.value.key == key:
            engine.apply(event)
            engine.settle(engine.now)


def _decide_alone(engine: Engine, event: Put, record: Record, victims: set[str]) -> None:
    """Work that any one item would preempt is recorded as the victim of the first such item."""
    assert isinstance(event.value, Work)
    key, tasks = event.value.key, engine.state.tasks
    if key in victims or (key in tasks and any(part.eviction for part in tasks[key].parts)):
        return
    engine.apply(event)
    for decision in engine.settle(engine.now):
        if isinstance(decision, Evicted) and decision.work not in victims:
            victims.add(decision.work)
            record.add(tasks[decision.work])
    record.add(tasks[key])
