"""Routers in front of real llama.cpp servers, on chats that share their system prompts.

    python -m benchmarks.route_llama --peer PATH/TO/sglang-router

Needs Linux and llama-server. Four servers run SmolLM2-135M on one thread each, spread over the
cores. Each caches three prompts, and the chats have eight system prompts, some far more popular
than others. Every router gets fresh servers and the same Poisson arrivals, at a rate that is set
from the time of one uncached request. llm-d's config runs in our proxy, not in llm-d.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from random import Random
from typing import NamedTuple

import aiohttp

from benchmarks.proxy import ours, peer
from benchmarks.proxy_rig import wait_for
from benchmarks.rig import shared
from harness.machine import free_port, program
from harness.small_model import model_file

SERVERS, SLOTS, SYSTEM_PROMPTS = 4, 3, 8
SYSTEM_WORDS, QUESTION_WORDS, OUTPUT_TOKENS = 200, 8, 4
WORDS = ("river", "stone", "market", "window", "letter", "garden", "winter", "bridge", "doctor")
SETTINGS = (
    f"--host 127.0.0.1 --metrics -c {512 * SLOTS} -np {SLOTS} -t 1 --cache-ram 0"
    " --alias m --offline"
)


class Reply(NamedTuple):
    first_token: float  # seconds
    whole: float
    prompt_tokens: int
    cached_tokens: int


def chats(count, seed):
    """Each chat's messages, with its arrival at one chat a second."""
    rng = Random(seed)

    def words(length):
        return " ".join(rng.choices(WORDS, k=length))

    systems = [words(SYSTEM_WORDS) for _ in range(SYSTEM_PROMPTS)]
    popularity = [1 / rank for rank in range(1, SYSTEM_PROMPTS + 1)]
    for arrival in list(accumulate(rng.expovariate(1) for _ in range(count))):
        system = {"role": "system", "content": rng.choices(systems, popularity)[0]}
        yield arrival, [system, {"role": "user", "content": words(QUESTION_WORDS)}]


@contextmanager
def running(command):
    quiet, offline = subprocess.DEVNULL, os.environ | {"HF_HUB_OFFLINE": "1"}
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, env=offline) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def servers(count):
    cores, ports = sorted(os.sched_getaffinity(0)), [free_port() for _ in range(count)]
    command = [program("llama-server"), "-m", model_file(), *SETTINGS.split()]
    with ExitStack() as stack:
        for number, port in enumerate(ports):
            pinned = ["taskset", "-c", str(cores[number % len(cores)])]
            stack.enter_context(running([*pinned, *command, "--port", str(port)]))
        urls = [f"http://127.0.0.1:{port}" for port in ports]
        for url in urls:
            wait_for(f"{url}/health")
        yield urls


async def ask(session, url, messages, delay):
    await asyncio.sleep(delay)
    body = {"model": "m", "messages": messages, "max_tokens": OUTPUT_TOKENS, "temperature": 0}
    body |= {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    start, first_token, usage = time.monotonic(), None, None
    async with session.post(f"{url}/v1/chat/completions", json=body) as reply:
        reply.raise_for_status()
        async for line in reply.content:
            if line.startswith(b"data: {"):
                event = json.loads(line[6:])
                usage = event.get("usage") or usage
                if any(each["delta"].get("content") for each in event["choices"]):
                    first_token = first_token or time.monotonic() - start
    whole, cached = time.monotonic() - start, usage["prompt_tokens_details"]["cached_tokens"]
    return Reply(first_token or whole, whole, usage["prompt_tokens"], cached)


async def play(urls, load, rate):
    """The URLs take the chats in turn."""
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    async with aiohttp.ClientSession(connector=connector) as session:
        return await asyncio.gather(
            *(
                ask(session, urls[number % len(urls)], messages, arrival / rate)
                for number, (arrival, messages) in enumerate(load)
            )
        )


def uncached_seconds():
    with servers(1) as urls:
        tries = [[(0, next(chats(1, seed))[1])] for seed in range(3)]
        return min(asyncio.run(play(urls, each, 1))[0].whole for each in tries)


def measure(command, load, rate):
    """Without a router's command, the client takes the servers in turn."""
    with servers(SERVERS) as urls, ExitStack() as stack:
        if command:
            port = free_port()
            stack.enter_context(running(command(urls, port)))
            probe = b'{"model": "m", "prompt": "a", "max_tokens": 1}'
            wait_for(f"http://127.0.0.1:{port}/v1/completions", probe)
            time.sleep(1)  # the peer serves as soon as its first worker has joined
            urls = [f"http://127.0.0.1:{port}"]
        return asyncio.run(play(urls, load, rate))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--peer", metavar="PROGRAM", help="the sglang-router to measure beside us")
    parser.add_argument("--seconds", type=float, default=40, help="of arrivals, for each router")
    parser.add_argument("--load", type=float, default=1.2, help="1 fills the cores if nothing hits")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    baseline = shared("data/llm-d-configs/main/optimized-baseline.yaml")
    commands = {
        "our default": ours,
        "llm-d's baseline config": lambda *where: [*ours(*where), f"--config={baseline}"],
        **({"sglang-router": peer(options.peer)} if options.peer else {}),
        "round-robin": None,
    }
    uncached = uncached_seconds()
    rate = options.load * min(len(os.sched_getaffinity(0)), SERVERS) / uncached
    load = list(chats(max(round(rate * options.seconds), 2), options.seed))
    print(
        f"{len(load)} chats at {rate:.2f} a second; one that is not cached takes {uncached:.2f} s"
    )
    print(
        f"{'':24}{'first token, s: mean':>21}{'median':>8}{'p95':>7}{'whole, s':>10}{'cached':>8}"
    )
    for name, command in commands.items():
        first, whole, prompt, cached = zip(*measure(command, load, rate), strict=True)
        p95 = statistics.quantiles(first, n=20, method="inclusive")[-1]
        print(
            f"{name:24}{statistics.mean(first):21.2f}{statistics.median(first):8.2f}{p95:7.2f}"
            f"{statistics.mean(whole):10.2f}{sum(cached) / sum(prompt):8.0%}",
            flush=True,
        )


if __name__ == "__main__":
    sys.exit(main())
