"""Which taints the GPU jobs of a trace tolerate."""

import pytest

import apportion
from tests import builders as b

SACCT = """JobID|Submit|Start|Elapsed|AllocTRES
1|2026-03-02T08:00:00|2026-03-02T08:00:00|01:00:00|gres/gpu=8,node=2
"""


@pytest.mark.parametrize(
    ("keys", "finished"),
    [
        (("nvidia.com/gpu", "nvidia.com/gpu"), 1),
        (("nvidia.com/gpu", None), 1),
        (("sku", "sku"), 1),
        (("dedicated", None), 0),
        (("node.kubernetes.io/not-ready",) * 2, 0),
    ],
)
def test_a_gpu_job_tolerates_only_what_marks_gpu_nodes(tmp_path, keys, finished):
    (trace := tmp_path / "sacct.txt").write_text(SACCT)
    nodes = [
        b.node(f"n{at}", 4)
        | {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}] * bool(key)}}
        for at, key in enumerate(keys)
    ]
    assert apportion.simulate(nodes, trace=trace).to_dict()["summary"]["finished"] == finished
