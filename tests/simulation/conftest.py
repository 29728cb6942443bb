import json

import msgspec
import pytest

from apportion._api import simulations, variants


@pytest.fixture
def save(tmp_path):
    """Write text, bytes or a list of objects to a file."""

    def save(content, name="input"):
        if isinstance(content, list):
            content = json.dumps({"kind": "List", "items": content})
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


@pytest.fixture
def simulate(save):
    """One run, with its work by name and its warnings. Options are as on the command line."""

    def simulate(*inputs, **options):
        paths = [save(content, f"input-{number}") for number, content in enumerate(inputs)]
        changes = [
            (name.replace("_", "-"), str(each))
            for name, value in options.items()
            for each in (value if isinstance(value, list) else [value])
        ]
        sources = simulations.read_inputs(paths)
        results, warnings = simulations.simulate_jobs(sources, [variants.baseline(changes)])
        run = json.loads(msgspec.json.encode(results.runs[0]))
        run["work"] = {each["key"].rpartition("/")[2]: each for each in run["work"]}
        return run | {"warnings": [str(warning) for warning in warnings]}

    return simulate
