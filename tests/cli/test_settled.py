"""Each view of a plan shows what follows an eviction."""

from tests.builders import queue
from tests.engine.test_victims import TIERS, admitted, looping, urgent
from tests.simulation.fleets import PREEMPTS


def words(done):
    return " ".join(done.stdout.split())


def test_check_passes_if_every_victim_starts_again(run, save):
    queues = queue("main", {"owned": 4, "rented": 4}, **PREEMPTS)
    fleet = save("fleet.json", *TIERS, *queues, urgent(), admitted("tune", 4, "owned"))
    assert "default/tune main (rented)" in words(run("plan", fleet, "--check"))
    assert "is evicted, and runs again" in words(run("explain", "default/tune", fleet))


def test_work_in_a_loop_is_not_said_to_run(run, save):
    fleet, loop = save("fleet.json", *looping()), "default/wide preempts default/urgent"
    table = words(run("plan", fleet, "--check", code=1))
    assert loop in table
    assert "Starting" not in table
    assert loop in words(run("explain", "default/urgent", fleet, "--check", code=1))
    assert loop in run("plan", fleet, "-o", "html").stdout
    before = save("before.json", *looping()[:-1])
    assert loop in words(run("diff", before, fleet, "--fail-on", "harm", code=1))
