"""How long `size` takes on the Alibaba GPU trace, with two kinds of node to choose from.

The whole cluster is never full at the trace's own pace. So one case starts from one node of each of
three kinds, and the other from a fifth of the nodes at a thousand times the load.
"""

import argparse
import gzip
import json
import tempfile
import time
from pathlib import Path

from benchmarks.rig import measure, shared

LARGEST, EIGHT_GPUS, TWO_GPUS = "openb-node-0022", "openb-node-0026", "openb-node-0036"
KINDS = ("--node-like", f"{EIGHT_GPUS}=10", "--node-like", f"{TWO_GPUS}=3")
# Every so many nodes are kept beside those three, and further options.
CASES = {
    "small": (10_000, ("--target", "p95<30m")),
    "large": (5, ("--target", "p95<1m", "--load", "1000")),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=CASES)
    names = parser.parse_args().only or CASES
    listed = Path(shared("data/traces/openb_node_list_gpu_node.csv.gz")).read_bytes()
    header, *rows = gzip.decompress(listed).decode().splitlines()
    pods = shared("data/traces/openb_pod_list_default.csv.gz")
    print("| Case | Nodes | Buy | Cost | Simulations | Seconds | CPU s |\n|---|" + "---:|" * 6)
    for name in names:
        step, options = CASES[name]
        named = (LARGEST, EIGHT_GPUS, TWO_GPUS)
        kept = [row for at, row in enumerate(rows, 1) if row.startswith(named) or not at % step]
        with tempfile.TemporaryDirectory() as folder:
            nodes = Path(folder, "nodes.csv")
            nodes.write_text("\n".join([header, *kept]))
            start = time.monotonic()
            run = measure("size", nodes, "--trace", pods, *KINDS, *options, "-o", "json")
            seconds, found = time.monotonic() - start, json.loads(run.output)
        assert found["met"]
        assert not any(each["met"] for each in found["oneFewer"])
        bought = " + ".join(str(found["buy"].get(kind, 0)) for kind in (EIGHT_GPUS, TWO_GPUS))
        cells = (name, len(kept), bought, found["cost"], found["simulations"], round(seconds))
        print(f"| {' | '.join(map(str, cells))} | {run.cpu:.0f} |", flush=True)


if __name__ == "__main__":
    main()
