"""Resizing an instance, against answers recorded from projecteru2/core at ff909eef.

Eru tries zones in a random order, so `expect` has its plan for each zone that it may choose.
"""

import pytest

from apportion import pack
from tests.conformance.cases import cases


def realloc(given):
    zones = given["numa"], given["numaMemory"]
    pool = pack.CpuPool(given["cores"], given["memory"], *zones, max_share=given["maxShare"])
    old = {"zone": given["zone"], "old_memory": given["oldMemory"]}
    return pool.realloc(given["old"], cpu=given["cpu"], memory=given["newMemory"], **old)


@pytest.mark.parametrize("case", cases("realloc", "same"))
def test_the_plan_is_erus(case):
    plan = realloc(case["input"])
    assert {"cores": plan.cores, "zone": plan.zone} in case["expect"]


@pytest.mark.parametrize("case", cases("realloc", "other"))
def test_any_other_plan_fits_when_erus_does_and_keeps_no_less(case):
    given, erus = case["input"], case["expect"]
    if not erus:
        with pytest.raises(pack.InsufficientCapacity):
            realloc(given)
        return

    def kept(cores):
        return sum(min(shares, cores.get(core, 0)) for core, shares in given["old"].items())

    plan = realloc(given)
    assert sum(plan.cores.values()) == given["cpu"] * 100
    assert all(n <= given["cores"][c] + given["old"].get(c, 0) for c, n in plan.cores.items())
    if given["zone"] in {each["zone"] for each in erus} - {""}:
        assert plan.zone == given["zone"]
    alike = [each for each in erus if each["zone"] == plan.zone] or erus
    assert kept(plan.cores) >= max(kept(each["cores"]) for each in alike)
