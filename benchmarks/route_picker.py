"""CPU time of one `pick` plus `finish`, on 8 kB prompts that each have a unique tail."""

import argparse
import time
from statistics import median

from apportion import route

# Endpoints: our target, and llm-d 520af478's recorded time for a pick that updates no index.
TARGET_US = {16: 150, 128: 260, 1024: 430}
LLM_D_US = {16: 230, 128: 1300, 1024: 13_000}
WEIGHTS = {"queue-scorer": 2, "kv-cache-utilization-scorer": 2, "prefix-cache-scorer": 3}
LLM_D_DEFAULT = {
    "apiVersion": "llm-d.ai/v1alpha1",
    "kind": "EndpointPickerConfig",
    "plugins": [{"type": name} for name in WEIGHTS],
    "schedulingProfiles": [
        {"plugins": [{"pluginRef": name, "weight": weight} for name, weight in WEIGHTS.items()]}
    ],
}
BATCH = 1000


def filled(text, size):
    return (text * (size // len(text) + 1))[:size]


def request(group, user):
    parts = ("system. ", 2048), (f"group{group:02d} ", 4096), (f"usr{user:04d} ", 2048)
    return route.Request(model="model", prompt="".join(filled(*part) for part in parts))


def warm_picker(config, endpoints):
    picker = route.Picker.from_config(config, seed=0)
    picker.update(
        route.Endpoint(name=f"e{i}", waiting=i * 7 % 23, kv_cache_usage=i * 37 % 100 / 100)
        for i in range(endpoints)
    )
    for i in range(endpoints):
        picker.record(request(i % 16, i), f"e{i}")
    return picker


def microseconds(picker, first_user):
    requests = [request(user % 16, user) for user in range(first_user, first_user + BATCH)]
    start = time.process_time()
    for each in requests:
        picker.finish(picker.pick(each))
    return (time.process_time() - start) / BATCH * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--batches", type=int, default=30, help="of 1,000 picks; 30 fill the index, so it evicts"
    )
    batches = parser.parse_args().batches
    print(f"{'policy':14}{'endpoints':>10}{'median':>9}{'worst':>9}{'target':>9}{'llm-d':>9}  (µs)")
    missed = False
    for name, config in (("llm-d config", LLM_D_DEFAULT), ("default", None)):
        for endpoints, target in TARGET_US.items():
            picker = warm_picker(config, endpoints)
            times = [microseconds(picker, 10_000 + batch * BATCH) for batch in range(batches)]
            missed |= median(times) > target
            figures = f"{median(times):9.0f}{max(times):9.0f}{target:9}{LLM_D_US[endpoints]:9}"
            print(f"{name:14}{endpoints:10}{figures}")
    print("llm-d's figures are recorded, not measured in this run.")
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
