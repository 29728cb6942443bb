import json
from contextlib import suppress
from random import Random

import pytest

from apportion._model.errors import InputError
from apportion._simulation.requests.replay import simulate_requests
from apportion._simulation.requests.traces import TracedRequest, is_request_trace, read_trace

AZURE = (
    "TIMESTAMP,ContextTokens,GeneratedTokens\r\n"
    "2024-03-25 23:59:59.2500000,1200,40\r\n"
    "2024-03-26 00:00:01.7500000,300,7"
)
RECORDS = [
    {"timestamp": 1000, "input_length": 600, "output_length": 5, "hash_ids": [0, 1]},
    {"timestamp": 3500, "input_length": 1024, "output_length": 9, "hash_ids": [0, 2]},
]
MOONCAKE = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.mark.parametrize(
    "text",
    [
        AZURE,
        AZURE.replace("\r\n", "\n") + "\n",
        AZURE.replace(",", ";"),
        AZURE.replace(",", "\t"),
        AZURE.lower(),
        AZURE.replace("Tokens", " tokens"),
        "Requests in March\n\n" + AZURE.replace("\r\n", "\r\n,,\r\n\r\n"),
        AZURE.replace("2024-03-25", "25/03/2024").replace("2024-03-26", "26/03/2024"),
        AZURE.replace(" ", "T").replace("00000,", "+00:00,"),
        "GeneratedTokens,ContextTokens,TIMESTAMP,user\n7,300,12.5,x\n40,1200,10,y\n",
    ],
)
def test_an_azure_trace_reads_alike_however_it_was_saved(text):
    assert is_request_trace(text)
    expected = [TracedRequest(0, 1200, 40), TracedRequest(2.5, 300, 7)]
    assert read_trace(text) == ("azure", expected)


@pytest.mark.parametrize(
    "text",
    [
        MOONCAKE,
        "\r\n" + MOONCAKE.replace("\n", "\r\n\r\n"),
        MOONCAKE.replace("\n", ""),
        json.dumps(RECORDS[::-1], indent=2, sort_keys=True),
        MOONCAKE.replace("600", '"600"'),
        MOONCAKE.replace("600", "600.0").replace("}", ', "user": "x"}'),
    ],
)
def test_a_mooncake_trace_reads_alike_however_it_was_saved(text):
    assert is_request_trace(text)
    expected = [TracedRequest(0, 600, 5, (0, 1)), TracedRequest(2.5, 1024, 9, (0, 2))]
    assert read_trace(text) == ("mooncake", expected)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "name,cpu_milli,memory_mib\na,1,2\n",
        "kind: ConfigMap\ndata:\n  input_length: '3'\n",
        "kind: ConfigMap\ndata:\n  ContextTokens:\n",
        '{"kind": "ConfigMap", "data": {"input_length": "3"}}',
    ],
)
def test_other_files_are_not_taken_for_request_traces(text):
    assert not is_request_trace(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (AZURE.replace("300", "-3"), "t:3: column ContextTokens: expected 0 to 10,000,000"),
        (AZURE.replace(",40", ",many"), "t:2: column GeneratedTokens: expected a number"),
        (AZURE.replace("2024-03-26", "soon"), "t:3: column TIMESTAMP: expected seconds, or a date"),
        (AZURE.replace("Generated", "Output"), "t: expected a CSV header .* lacks GeneratedTokens"),
        (AZURE.splitlines()[0], "t: the trace has no requests"),
        (MOONCAKE[:-9], "t:2: .*truncated"),
        (
            MOONCAKE.replace("1024", "-1"),
            "t: request 2: input_length: expected a whole number from 0",
        ),
        (MOONCAKE.replace("600", "60"), "t: request 1: hash_ids: expected one id for each 512"),
        (MOONCAKE.replace('"timestamp"', '"at"'), "t: request 1: timestamp: missing"),
        (MOONCAKE.replace("3500", "-1"), "t: request 2: timestamp: expected a number from 0 to"),
        (MOONCAKE + "[" * 200_000, "t: .*nested"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_reported_with_its_place(text, message):
    assert is_request_trace(text)
    with pytest.raises(InputError, match=f"^{message}"):
        read_trace(text, "t")


PIECES = [*'{}[]",;:.-\n\r\t\0 e9é\ud800', "1e999", "NaN", "null", "true", "9" * 30, "0" * 5000]


@pytest.mark.parametrize("clean", [AZURE, MOONCAKE], ids=["azure", "mooncake"])
def test_a_damaged_trace_is_refused_or_gives_sound_measures(clean):
    chance, survived = Random(0), 0
    for _ in range(2000):
        text = clean
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(["", *PIECES]) + text[at + chance.randint(0, 3) :]
        is_request_trace(text)
        with suppress(InputError):
            (result,) = simulate_requests(text, {"only": "default"}).policies
            assert 0 <= result.time_to_first_token.mean < float("inf")
            assert 0 <= result.token_hit_rate <= 1
            survived += 1
    assert survived > 20
