"""The proxy's CPU for a request and for a streamed event, and its memory over many requests.

    python -m benchmarks.proxy [--peer PATH/TO/sglang-router]

Needs Linux, nginx, wrk and envoy. wrk posts 8 kB completions (one of 64 shared 6 kB prefixes, and
a unique tail) over 32 connections, through a router pinned to one core, to four nginx backends.
The routers take turns, and each one's lowest CPU time counts. Behind Envoy, only the endpoint
picker's time counts, with TLS. Install the peer apart from the project:
`uv venv ../peer && uv pip install -p ../peer sglang-router==0.3.2`.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.proxy_rig import EVENTS, EndpointPicker, PacedStreams, Router, nginx, post
from harness.machine import free_port

RECORDED_PEER = {"request": 270, "event": 35}  # sglang-router 0.3.2, in µs
MEMORY_REQUESTS = 200_000
FLAT_MIB = 5
TARGET_RATIO = 0.5


def ours(backends, port):
    endpoints = [f"--endpoint={url}" for url in backends]
    return [sys.executable, "-m", "apportion", "route", f"--listen=127.0.0.1:{port}", *endpoints]


def logging_to(path):
    return lambda backends, port: [*ours(backends, port), f"--access-log={path}"]


def picker(backends, port):
    return [each.replace("--listen=", "--ext-proc=") for each in ours(backends, port)]


def peer(program):
    def command(backends, port):
        listen = ["--host", "127.0.0.1", "--port", str(port)]
        metrics = ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
        policy = ["--policy", "cache_aware", "--log-level", "error"]
        return [program, "launch", *listen, *metrics, *policy, "--worker-urls", *backends]

    return command


def lowest_cpu(routers, rounds, load):
    """For each router, the least CPU in µs for each unit that `load(port)` counts."""
    with ExitStack() as stack:
        for router in routers.values():
            stack.enter_context(router)
        costs = {name: [] for name in routers}
        for _ in range(rounds + 1):
            for name, router in routers.items():
                before = router.cpu_seconds()
                units = load(router.port)
                costs[name].append((router.cpu_seconds() - before) / units * 1e6)
    return {name: min(each[1:]) for name, each in costs.items()}  # the first warms up


def request_costs(commands, backends, folder, options):
    def load(port):
        return post(port, folder, options.seconds)

    commands = commands | {"logging": logging_to(folder / "access.jsonl")}
    routers = {name: Router(command, backends) for name, command in commands.items()}
    return lowest_cpu(routers, options.rounds, load)


def ext_proc_cost(backends, folder, options):
    def load(port):
        return post(port, folder, options.seconds)

    routers = {"apportion": EndpointPicker(picker, backends, folder)}
    return lowest_cpu(routers, options.rounds, load)["apportion"]


def event_costs(commands, folder, options):
    with PacedStreams() as streams:

        def load(port):
            before = streams.events
            post(port, folder, options.seconds, streamed=True)
            return streams.events - before

        routers = {name: Router(command, streams.urls) for name, command in commands.items()}
        routers["ext-proc"] = EndpointPicker(picker, streams.urls, folder)
        return lowest_cpu(routers, min(options.rounds, 2), load)


def memory(backends, folder):
    """Resident MiB by requests served, from when the prefix index has filled."""
    with Router(ours, backends) as router:
        warm_up = 0
        while warm_up < 30_000:
            warm_up += post(router.port, folder, 2)
        sizes, served = {0: router.resident_mib()}, 0
        while served < MEMORY_REQUESTS:
            served += post(router.port, folder, 5)
            sizes[served] = router.resident_mib()
    return sizes


def report(unit, costs):
    recorded = "sglang-router" not in costs
    theirs = RECORDED_PEER[unit] if recorded else costs["sglang-router"]
    print(
        f"CPU for each {unit}: apportion {costs['apportion']:.1f} µs, "
        f"sglang-router {theirs:.1f} µs{' (recorded)' if recorded else ''}, "
        f"ratio {costs['apportion'] / theirs:.2f}"
    )
    if "logging" in costs:
        print(
            f"  with --access-log: {costs['logging']:.1f} µs, ratio {costs['logging'] / theirs:.2f}"
        )
    if "ext-proc" in costs:
        print(f"  behind Envoy, as its endpoint picker: {costs['ext-proc']:.0f} µs")
    return costs["apportion"] / theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--peer", metavar="PROGRAM", help="the sglang-router to measure beside us")
    parser.add_argument("--seconds", type=int, default=3, help="the length of a round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=["request", "ext-proc", "event", "memory"])
    options = parser.parse_args()
    commands = {"apportion": ours} | ({"sglang-router": peer(options.peer)} if options.peer else {})
    met = True
    with tempfile.TemporaryDirectory() as name, nginx(Path(name)) as backends:
        folder = Path(name)
        if options.only in (None, "request"):
            ratio = report("request", request_costs(commands, backends, folder, options))
            met &= ratio <= TARGET_RATIO
            print(f"  target: a ratio of at most {TARGET_RATIO}")
        if options.only in (None, "ext-proc"):
            print(
                f"CPU for each ext-proc request: {ext_proc_cost(backends, folder, options):.0f} µs"
            )
        if options.only in (None, "event"):
            report("event", event_costs(commands, folder, options))
            print(f"  a stream's whole cost, over its {EVENTS} events")
        if options.only in (None, "memory"):
            sizes = memory(backends, folder)
            growth = max(sizes.values()) - sizes[0]
            met &= growth <= FLAT_MIB
            print(f"Memory: {sizes[0]:.1f} MiB, and {growth:+.1f} over {max(sizes):,} requests")
            print(f"  target: flat, taken as at most +{FLAT_MIB} MiB")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
