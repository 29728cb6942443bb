import copy
import random
from contextlib import suppress
from types import SimpleNamespace

import pytest

from apportion._model.journal import Journal


def change(rng, journal, state):
    key, value = rng.randrange(4), rng.choice([None, *range(9)])
    match rng.randrange(4):
        case 0:
            journal.put(state.table, key, value)
        case 1:
            assert state.table.get(key) == journal.pop(state.table, key)
        case 2:
            journal.edit(state).count += value or 0
        case 3:
            state.stack.append(value)
            journal.on_undo(state.stack.pop)


def play(rng, journal, state, depth):
    """Changes and nested transactions, each checked against copies of the state."""
    for _ in range(rng.randrange(6)):
        if depth == 4 or rng.random() < 0.6:
            change(rng, journal, state)
            continue
        expected, ending = copy.deepcopy(state), rng.choice(["commit", "leave", "raise"])
        with suppress(InterruptedError), journal.transaction() as transaction:
            play(rng, journal, state, depth + 1)
            if ending != "leave":
                transaction.commit()
            if ending == "raise":
                raise InterruptedError
            if ending == "commit":
                expected = copy.deepcopy(state)
        assert state == expected
        assert journal.recording == (depth > 0)


def test_any_nesting_of_transactions_keeps_just_what_was_committed():
    rng, journal = random.Random(1), Journal()
    for _ in range(500):
        play(rng, journal, SimpleNamespace(table={}, count=0, stack=[]), depth=0)


def test_what_an_inverse_changes_is_not_undone_even_if_it_opens_a_transaction():
    journal, table = Journal(), {}

    def inverse(key):
        with journal.transaction() as transaction:
            journal.put(table, key, "in a transaction")
            transaction.commit()
        journal.put(table, key.upper(), "after it")

    with journal.transaction():
        journal.put(table, "outer", 1)
        with journal.transaction():
            journal.on_undo(inverse, "a")
    assert table == {"a": "in a transaction", "A": "after it"}


def test_an_inverse_that_fails_does_not_leave_the_journal_open():
    journal, table = Journal(), {}
    with pytest.raises(KeyError), journal.transaction():
        journal.on_undo(table.pop, "absent")
    with journal.transaction():
        journal.put(table, "a", 1)
    assert (table, journal.recording) == ({}, False)
