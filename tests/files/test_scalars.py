import json
import random
import subprocess

import pytest

from apportion._files import write_yaml
from apportion._model.errors import InputError
from harness.machine import free_port, program

TEXT = "yEs nil 1:30 1.2.3 500m 0x + = << ._5 2024-03-31 2024-03-31T14:05:00Z 12e4567 inf 1e _1"
SCALARS = (
    dict.fromkeys(["y", "Yes", "ON", "true", "True"], True)
    | dict.fromkeys(["n", "NO", "off", "false"], False)
    | dict.fromkeys(["", "~", "null", "NULL"])
    | {text: text for text in TEXT.split()}
    | {"0755": 493, "0o17": 15, "089": 89, "0x1F": 31, "0b101": 5, "-0b11": -3, "1_000": 1000}
    | {"1e3": 1000, "1.0": 1, "1.": 1, ".5": 0.5, "+12": 12, "1.5e-3": 0.0015, "-0": 0}
    | {'"yes"': "yes", "'0755'": "0755", "!!str 12": "12", '!!int "12"': 12, "!custom 12": "12"}
    | {"!!binary aGk=": "hi", "'it''s'": "it's", '"\\u00e9\\t"': "é\t", "a#b #c": "a#b"}
)
HEAD = "apiVersion: test.example/v1\nkind: Sample\nmetadata: {name: x}\n"


def kubectl_reads(text):
    command = [program("kubectl"), "label", "--local", "-f-", "a=b", "-ojson"]
    command += ["--kubeconfig=/dev/null", f"--server=http://127.0.0.1:{free_port()}"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["spec"]


def typed(values):
    return [(value, type(value)) for value in values]


def listed(scalars):
    return f"{HEAD}spec:\n" + "".join(f"- {scalar}\n" for scalar in scalars)


def numerals(count):
    """Short, so that a float holds each one, and none that YAML takes for punctuation."""
    rng = random.Random(1)
    drawn = (
        "".join(rng.choices("0011789..__+-exobEX:", k=rng.randint(1, 5))) for _ in range(count)
    )
    return sorted({text for text in drawn if text != "-" and not text.endswith(":")})


@pytest.mark.parametrize(("text", "expected"), SCALARS.items())
def test_a_scalar_has_its_kubectl_meaning_in_block_and_flow_style(read, text, expected):
    block, flow = read(f"a: {text}\n---\n{{a: {text}\n}}\n")
    assert typed([block["a"], flow["a"]]) == typed([expected] * 2)


def test_the_real_kubectl_agrees_with_those_meanings():
    assert typed(kubectl_reads(listed(SCALARS))) == typed(SCALARS.values())


def test_the_real_kubectl_agrees_on_what_is_a_number(read):
    def rounded(value):
        return value if isinstance(value, str) else float(value)

    texts = numerals(30_000)
    pairs = zip(texts, read(listed(texts))[0]["spec"], kubectl_reads(listed(texts)), strict=True)
    assert [pair for pair in pairs if rounded(pair[1]) != rounded(pair[2])] == []


def test_keys_become_text_as_under_kubectl(read):
    text = f"{HEAD}spec:\n  yes: a\n  off: b\n  010: c\n  1.5: d\n  '<<': e\n  2024-03-31: f\n"
    expected = {"true": "a", "false": "b", "8": "c", "1.5": "d", "<<": "e", "2024-03-31": "f"}
    assert read(text)[0]["spec"] == expected == kubectl_reads(text)


def test_kubectl_reads_back_the_text_that_we_write():
    texts = [*SCALARS, *numerals(3000), "a: b", "- a", "two\nlines", "\x1b[31m", "😀", " a "]
    assert kubectl_reads(HEAD + write_yaml([{"spec": texts}])) == texts


@pytest.mark.parametrize("form", ["a: {}", '{{"a": {}}}'], ids=["YAML", "JSON"])
def test_no_number_is_rounded(read, form):
    def value(text):
        return read(form.format(text))[0]["a"]

    assert value("9007199254740993.0") == 2**53 + 1
    assert value("123456789012345678901234567890") == 123456789012345678901234567890
    assert value("1e23") == 10**23
    assert value("0.1") == 0.1
    assert value("0.10000000000000000001") == "0.10000000000000000001"
    assert value("1e-999999999") == "1e-999999999"


@pytest.mark.parametrize("text", [".inf", "-.Inf", ".nan", "9" * 5000, "!!int x", "!!binary a"])
def test_a_scalar_that_json_cannot_hold_is_refused_with_its_line(read, text):
    with pytest.raises(InputError, match=r"input\.yaml:2: "):
        read(f"a: 1\nb: {text}\n")
