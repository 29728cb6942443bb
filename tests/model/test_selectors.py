import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apportion._model.selectors import (
    NodeTerm,
    Requirement,
    Selector,
    Taint,
    Toleration,
    untolerated,
)

keys = st.sampled_from("abc")
words = st.sampled_from(["", "x", "1", "02", "-3", "1.5", "²", "9" * 5000]) | st.text(max_size=3)
labels = st.dictionaries(keys, words)
operators = st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])
requirements = st.builds(Requirement, keys, operators, st.lists(words, max_size=2).map(tuple))


@pytest.mark.parametrize(
    ("operator", "values", "accepted"),
    [
        ("In", ("x", ""), {"x", ""}),
        ("NotIn", ("x",), {None, "", "9", "010"}),
        ("Exists", (), {"", "x", "9", "010"}),
        ("DoesNotExist", (), {None}),
        ("Gt", ("9",), {"010"}),
        ("Lt", ("10",), {"9"}),
        ("Gt", ("x",), set()),
        ("Lt", ("99", "100"), set()),
        ("Lt", (), set()),
    ],
)
def test_each_operator_accepts_what_kubernetes_does(operator, values, accepted):
    requirement = Requirement("a", operator, values)
    assert {v for v in (None, "", "x", "9", "010") if requirement.accepts(v)} == accepted


def test_only_64_bit_integers_compare():
    positive = Requirement("a", "Gt", ("0",))
    assert positive.accepts(str(2**63 - 1))
    assert positive.accepts("0" * 30 + "1")
    assert not any(map(positive.accepts, [str(2**63), "1.0", "1_0", " 1", "1\n", "٣", "9" * 5000]))


@given(st.integers(-(2**63), 2**63 - 1), st.integers(-(2**63), 2**63 - 1))
def test_integers_compare_by_value(label, bound):
    assert Requirement("a", "Gt", (str(bound),)).accepts(str(label)) == (label > bound)
    assert Requirement("a", "Lt", (str(bound),)).accepts(str(label)) == (label < bound)


@given(labels, labels)
def test_match_labels_select_their_supersets(wanted, found):
    assert Selector.of(wanted).matches(found) == (wanted.items() <= found.items())
    assert Selector.of(wanted).matches(found | wanted)
    assert hash(Selector.of(wanted)) == hash(Selector.of(dict(reversed(wanted.items()))))


@given(st.lists(requirements, max_size=3), st.lists(requirements, max_size=3), labels)
def test_joined_selectors_match_where_both_do_in_any_order(first, second, found):
    both = Selector(tuple(first)).matches(found) and Selector(tuple(second)).matches(found)
    assert Selector((*second, *reversed(first))).matches(found) is both


def test_a_node_term_needs_its_labels_and_fields_and_an_empty_one_matches_nothing():
    term = NodeTerm(Selector.of({"a": "x"}), Selector.of({"metadata.name": "n1"}))
    assert term.matches("n1", {"a": "x"})
    assert not term.matches("n2", {"a": "x", "metadata.name": "n1"})
    assert not term.matches("n1", {})
    assert not NodeTerm().matches("n1", {"a": "x"})


@pytest.mark.parametrize(
    ("toleration", "tolerates"),
    [
        (Toleration(operator="Exists"), True),
        (Toleration("gpu", "Exists"), True),
        (Toleration("gpu", "Equal", "5", "NoSchedule"), True),
        (Toleration("gpu", "Equal", "5", "NoExecute"), False),
        (Toleration("gpu"), False),
        (Toleration("gpu", "Gt", "4"), True),
        (Toleration("gpu", "Gt", "5"), False),
        (Toleration("gpu", "Lt", "10"), True),
        (Toleration("spot", "Exists"), False),
    ],
)
def test_a_toleration_must_match_key_value_and_effect(toleration, tolerates):
    assert toleration.tolerates(Taint("gpu", "5")) is tolerates


def test_the_first_hard_taint_that_nothing_tolerates_is_reported():
    taints = [Taint("a", effect="PreferNoSchedule"), Taint("b"), Taint("c", effect="NoExecute")]
    for count in range(4):
        for tolerated in itertools.permutations("abc", count):
            left = [taint for taint in taints[1:] if taint.key not in tolerated]
            assert untolerated(taints, tuple(map(Toleration, tolerated))) == next(iter(left), None)
