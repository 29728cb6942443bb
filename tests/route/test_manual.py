import re

from tests.support import ROOT

EXAMPLE = re.compile(r"```python\n(.*?)```\s+```text\n(.*?)```", re.DOTALL)


def test_the_examples_print_what_the_manual_shows(capsys):
    manual = (ROOT / "docs/routing.md").read_text()
    examples = EXAMPLE.findall(manual)
    assert len(examples) == manual.count("```python") > 0
    for code, shown in examples:
        exec(code, {})
        assert capsys.readouterr().out == shown
