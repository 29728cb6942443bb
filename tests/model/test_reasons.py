"""The `reason` tags are part of the plan document, so no rename may change one."""

from string import Formatter

import apportion._engine
import apportion._model.disruptions
import apportion._upkeep.defrag.reasons  # noqa: F401
from apportion._model.reasons import Reason

TAGS = """
    awaiting-topology impossible-topology preemption-gated
    disruption-budget failure-policy no-owner not-replaced only-in-member retries-exhausted
    no-room-elsewhere protected may-be-movable unmovable
    several-budgets
    components-short-of-room federated-quota-exceeded
    awaiting-worker worker-lost not-admitted-in-member
    application-failure cluster-down taint-untolerated
    dispatching-suspended missing-schedule-priority name-conflict
    already-at-level awaiting-checks awaiting-turn awaiting-victims backing-off behind-head
    admission-gated awaiting-replacement-pods invalid-resources no-workload on-hold
    awaiting-pods-ready check-failed refused-by-webhook
    cluster-queue-inactive deactivated evicted exceeds-quota flavor-scan-loops incomplete-pod-group
    local-queue-stopped namespace-not-selected no-cluster-fits no-clusters no-groups-allowed
    no-local-queue no-matching-flavor no-nodes no-room-or-quota no-single-topology no-topology-fit
    not-managed preemption-would-loop quota-held-back regions-too-small resource-not-covered
    running-elsewhere short-of-quota short-of-room spread-short-of-room too-few-groups
    too-few-nodes too-many-pods uneven-division unplaced unsupported-spread would-delay-head
    claim-unusable limit-range missing-class missing-pod-group pod-group-incomplete resource-quota
    devices-not-counted resource-claim-unusable
    resource-unstated rollout-stuck scheduling-gated
"""


def subclasses(base):
    for each in base.__subclasses__():
        yield each
        yield from subclasses(each)


def test_the_tags_are_the_released_ones():
    ours = [each for each in subclasses(Reason) if each.__module__.startswith("apportion.")]
    public = [each for each in ours if not each.__name__.startswith("_")]
    assert {each.__struct_config__.tag for each in public} == set(TAGS.split())


def test_a_message_names_only_fields_of_its_reason():
    with_message = [each for each in subclasses(Reason) if each.MESSAGE]
    assert with_message
    for each in with_message:
        named = {name for _, name, _, _ in Formatter().parse(each.MESSAGE) if name}
        assert named <= set(each.__struct_fields__), each
