"""Without the public data, tests and benchmarks skip, but fail under CI."""

from unittest import SkipTest

import pytest

from benchmarks import rig
from harness import machine


@pytest.fixture(autouse=True)
def no_data(monkeypatch, tmp_path):
    monkeypatch.setenv("APPORTION_SHARED", str(tmp_path))


@pytest.mark.parametrize(("ci", "outcome"), [("", SkipTest), ("true", machine.MissingUnderCI)])
def test_a_test_without_its_data(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((SkipTest, machine.MissingUnderCI)) as raised:
        machine.shared("data/traces")
    assert raised.type is outcome
    assert "set APPORTION_SHARED" in str(raised.value)


@pytest.mark.parametrize("ci", ["", "true"])
def test_a_benchmark_without_its_data(monkeypatch, ci):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(SystemExit) as raised:
        rig.shared("data/traces")
    assert bool(raised.value.code) == bool(ci)
