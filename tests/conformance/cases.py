"""The corpora, as pytest parameters."""

from pathlib import Path

import pytest

from harness.conformance import read_cases

CORPORA = Path(__file__).parent / "corpora"


def cases(corpus, *tags):
    """Every case of a corpus, or those with one of the tags."""
    return [
        pytest.param(case, id=case["id"])
        for case in read_cases(CORPORA / f"{corpus}.jsonl.gz")
        if not tags or set(tags) & set(case["tags"])
    ]
