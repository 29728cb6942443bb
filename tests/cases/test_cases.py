from pathlib import Path

import pytest

from tests.cases.check import cases_in, check

CASES = cases_in(Path(__file__).parent)


@pytest.mark.parametrize("case", CASES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_the_case_holds(case):
    check(case)


@pytest.mark.parametrize("last", ["# check: code == 1", "# check: doc['nothing']", ""])
def test_a_case_fails_if_its_check_is_false_or_missing(tmp_path, last):
    case = tmp_path / "case.yaml"
    case.write_text(f"# command: --help\n{last}\n")
    with pytest.raises(AssertionError):
        check(case)
