import ast
from collections import defaultdict

from harness.machine import ROOT


def test_no_two_classes_share_a_name_unless_it_is_private():
    paths = defaultdict(list)
    for path in sorted((ROOT / "src").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                paths[node.name].append(str(path.relative_to(ROOT)))
    assert "Engine" in paths
    assert {name: found for name, found in paths.items() if len(found) > 1} == {}
