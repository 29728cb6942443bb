import json
from contextlib import suppress
from random import Random

import pytest

from apportion._model.errors import InputError
from apportion._simulation.requests.replay import RequestRun, simulate_requests
from apportion._simulation.requests.traces import (
    RequestTrace,
    TracedRequest,
    is_request_trace,
    read_fields,
    read_trace,
)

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
    assert read_trace(text) == RequestTrace("azure", expected)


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
    assert read_trace(text) == RequestTrace("mooncake", expected)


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
        (MOONCAKE.replace("3500", "-1"), "t: request 2: timestamp: expected a number from 0 up"),
        (MOONCAKE + "[" * 200_000, "t: .*nested"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_reported_with_its_place(text, message):
    assert is_request_trace(text)
    with pytest.raises(InputError, match=f"^{message}"):
        read_trace(text, "t")


LOG_FIELDS = "time-ms=at,prompt-tokens=usage.in,output-tokens=usage.out,tenant=user,priority=tier"
LOG = [
    {"at": 1500, "usage": {"in": 200, "out": 5}, "user": "ada", "tier": -1, "code": 200},
    {"at": 1200, "usage": None, "code": 503},
    {"at": 1000, "usage": {"in": 130, "out": 9}, "user": "ada", "tier": None, "code": "200"},
]
JSON_LOG = "\n".join(map(json.dumps, LOG))
CSV_LOG = (
    "at;usage.in;usage.out;user;tier;code\n1500;200;5;ada;-1;200\n1200;;;;;503\n1000;130;9;ada;;200"
)


@pytest.mark.parametrize("text", [JSON_LOG, CSV_LOG], ids=["json", "csv"])
def test_any_log_is_read_by_a_mapping_of_its_fields(text):
    trace = read_trace(text, fields=read_fields([LOG_FIELDS, "status=code", "session=user"]))
    first, second = trace.requests
    assert trace.notes == ("left out 1 failed request",)
    assert (first.arrival, first.prompt_tokens, first.output_tokens, first.priority) == (
        0,
        130,
        9,
        0,
    )
    assert (second.arrival, second.priority, second.tenant) == (0.5, -1, "ada")
    assert (len(first.block_ids), len(set(second.block_ids))) == (2, 3)
    assert second.block_ids[:2] == first.block_ids


def test_prompts_in_a_log_give_their_lengths_and_shared_prefixes():
    texts = ["s" * 256 + "a" * 300, "s" * 256 + "b" * 300, "t" * 256 + "a" * 300]
    rows = [f"2025-01-01T00:00:0{at}Z,{text},1" for at, text in enumerate(texts)]
    fields = read_fields(["time=when,prompt=text,output-tokens=n"])
    one, two, three = read_trace("\n".join(["when,text,n", *rows]), fields=fields).requests
    assert (three.arrival, three.prompt_tokens) == (2, 139)
    assert set(one.block_ids) & set(two.block_ids) == {one.block_ids[0]}
    assert not set(one.block_ids) & set(three.block_ids)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("tiem=at", "--field: expected NAME=COLUMN .*did you mean time"),
        ("time=at", "--field: also give prompt-tokens=COLUMN,output-tokens=COLUMN"),
        (f"{LOG_FIELDS},time=at", "give only one of time and time-ms"),
        (
            f"{LOG_FIELDS},session=usr",
            "t: request 1: usr: missing, as in every request; did you mean user",
        ),
        (LOG_FIELDS, "t: request 2: usage.in: missing"),
    ],
)
def test_a_bad_mapping_is_named(fields, message):
    with pytest.raises(InputError, match=message):
        read_trace(JSON_LOG, "t", read_fields([fields]))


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
            (result,) = simulate_requests(read_trace(text), {"": RequestRun("default")}).policies
            assert 0 <= result.time_to_first_token.mean < float("inf")
            assert 0 <= result.token_hit_rate <= 1
            survived += 1
    assert survived > 20
