"""A decision uses up capacity until the cluster's summary shows it."""

from hypothesis import given, settings
from hypothesis import strategies as st

from apportion._model.clusters import ScheduleResult
from apportion._model.journal import Journal
from apportion._model.selectors import Taint
from tests.place.builders import available, binding, cluster, grade, place, placer_of


def test_scheduling_alone_uses_no_capacity():
    placer = placer_of(cluster("ash"))
    placer.schedule(binding(4))
    assert available(placer) == {"ash": 10}


def test_only_added_replicas_are_assumed():
    placer = placer_of(cluster("ash", used=3))
    place(placer, binding(5, previous={"ash": 3}))
    assert available(placer) == {"ash": 5}


def test_a_new_result_replaces_the_assumed_one_and_forgetting_frees_it():
    placer = placer_of(cluster("ash"), cluster("birch"))
    place(placer, binding(4, division="duplicated"))
    placer.assume(binding(2), ScheduleResult({"birch": 2}), 0)
    assert available(placer) == {"ash": 10, "birch": 8}
    placer.forget("web")
    assert available(placer) == {"ash": 10, "birch": 10}


def test_a_binding_that_comes_back_scheduled_stays_assumed():
    placer = placer_of(cluster("ash"))
    place(placer, binding(4, division="duplicated"))
    place(placer, binding(4, division="duplicated", previous={"ash": 4}))
    assert available(placer) == {"ash": 6}
    place(placer, binding(7, division="duplicated", previous={"ash": 4}))
    assert available(placer) == {"ash": 3}


def test_assumed_replicas_are_dropped_as_the_summary_catches_up():
    placer = placer_of(cluster("ash"))
    place(placer, binding(4, key="first"), now=1)
    place(placer, binding(1, cpu=2, key="second"), now=2)
    for used, pods in [(0, 0), (3, 3), (4, 4), (6, 5)]:
        placer.put(cluster("ash", used=used, pods=pods))
        assert available(placer) == {"ash": 4}
    placer.put(cluster("ash"))
    assert available(placer) == {"ash": 10}


def test_growth_that_cannot_be_the_assumed_replicas_drops_nothing():
    placer = placer_of(cluster("ash"))
    place(placer, binding(1, cpu=4))
    placer.put(cluster("ash", used=1, pods=1))
    assert available(placer) == {"ash": 5}


def test_assumed_replicas_that_never_show_expire():
    placer = placer_of(cluster("ash"))
    place(placer, binding(4, key="old"), now=1)
    place(placer, binding(2, key="new"), now=9)
    assert not placer.expire(1)
    assert placer.expire(5)
    assert available(placer) == {"ash": 8}


def test_released_capacity_is_free_at_once_and_counted_once():
    placer, victim = placer_of(cluster("ash", used=8, pods=8)), binding(5, previous={"ash": 5})
    placer.release(victim)
    placer.forget(victim.key)
    assert available(placer) == {"ash": 7}
    placer.put(cluster("ash", used=3, pods=3))
    assert available(placer) == {"ash": 7}


def test_releasing_frees_no_more_than_the_summary_counts():
    placer = placer_of(cluster("ash", used=2))
    placer.release(binding(5, previous={"ash": 5}))
    assert available(placer) == {"ash": 10}


def test_assumed_replicas_use_up_the_nodes_of_resource_models():
    placer = placer_of(cluster("ash", cpu=100, grades=(grade(4, 3),)))
    place(placer, binding(2, cpu=3))
    assert (available(placer, cpu=3), available(placer, cpu=1)) == ({"ash": 1}, {"ash": 6})
    placer.forget("web")
    assert available(placer, cpu=3) == {"ash": 3}


def test_released_capacity_counts_in_resource_models():
    placer = placer_of(cluster("ash", used=8, pods=2, grades=(grade(0, 2),)))
    placer.release(binding(2, cpu=4, previous={"ash": 2}))
    assert available(placer, cpu=4) == {"ash": 2}


names, keys, small = st.sampled_from("abc"), st.sampled_from("xyz"), st.integers(1, 6)
clusters = st.builds(
    cluster,
    names,
    cpu=st.integers(0, 30),
    used=small,
    pods=small,
    taints=st.sampled_from([(), (), (Taint("down"),)]),
    grades=st.sampled_from([(), (grade(2, 3), grade(8, 2))]),
)
bindings = st.builds(binding, small, small, key=keys, previous=st.dictionaries(names, small))
changes = st.one_of(
    st.tuples(st.sampled_from(["put", "put", "remove"]), clusters),
    st.tuples(
        st.just("assume"), bindings, st.builds(ScheduleResult, st.dictionaries(names, small)), small
    ),
    st.tuples(st.just("release"), bindings),
    st.tuples(st.just("forget"), keys),
    st.tuples(st.just("expire"), small),
    st.tuples(st.just("set_nodes_known"), names, st.booleans()),
)


@settings(max_examples=150)
@given(st.lists(st.tuples(changes, st.lists(changes, max_size=3)), max_size=10))
def test_undone_changes_and_cached_answers_leave_no_trace(steps):
    def run(placer, change):
        getattr(placer, change[0])(*change[1:])

    journal, nodes = Journal(), dict.fromkeys("abc", 4)
    busy, quiet = (placer_of(*map(cluster, "ab"), nodes=nodes, journal=j) for j in (journal, None))
    for kept, undone in steps:
        run(busy, kept)
        run(quiet, kept)
        with journal.transaction():
            for change in undone:
                run(busy, change)
                available(busy)
        available(busy, cpu=2)
    for cpu in (1, 2, 5):
        assert busy.explain(binding(3, cpu)) == quiet.explain(binding(3, cpu))


@given(st.lists(st.tuples(small, small, st.sampled_from(["dynamic", "aggregated"])), max_size=20))
def test_a_burst_never_overcommits(burst):
    free = {"ash": 20, "birch": 35}
    placer = placer_of(*(cluster(name, cpu) for name, cpu in free.items()))
    for number, (replicas, cpu, division) in enumerate(burst):
        work = binding(replicas, cpu, division, key=str(number))
        fits = sum(cores // cpu for cores in free.values()) >= replicas
        assert isinstance(placer.schedule(work), ScheduleResult) == fits
        for name, count in place(placer, work).items() if fits else ():
            free[name] -= count * cpu
    assert min(free.values()) >= 0
