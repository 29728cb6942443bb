import json
from contextlib import suppress
from random import Random

import pytest

from apportion._proxy.http.answers import Refusal
from apportion._proxy.request_body import RequestBody, read_request_body
from tests.proxy.damage import damaged

USER = {"role": "user", "content": "Hello"}
LATER = [{"role": "assistant", "content": "Hi"}, {"role": "user", "content": "More"}]
TOOL = {"name": "add", "description": "Adds"}


def prompt(body):
    return read_request_body(json.dumps(body).encode()).prompt


def picture(url):
    return {"messages": [{"content": [{"type": "image_url", "image_url": {"url": url}}]}]}


def test_a_completion_gives_its_model_and_prompt_and_whether_it_streams():
    body = '{"stream": true, "prompt": "caf\\u00e9", "model": "m", "n": 2}'
    assert read_request_body(body.encode()) == RequestBody("m", "café".encode(), streamed=True)


CACHED = {"type": "text", "text": "Hello", "cache_control": {"type": "ephemeral"}}
TURNS = {
    "chat": ({"messages": [USER]}, {"messages": [USER, *LATER]}),
    "key order": (
        {"tools": [TOOL], "messages": [USER]},
        {"messages": [dict(reversed(USER.items())), *LATER], "tools": [dict(sorted(TOOL.items()))]},
    ),
    "a cache mark that moves": (
        {"system": "Be brief", "messages": [{"role": "user", "content": [CACHED]}]},
        {"messages": [USER, *LATER], "system": "Be brief"},
    ),
    "responses": (
        {"instructions": "Be brief", "input": "Hello"},
        {"instructions": "Be brief", "input": [USER | {"type": "message"}, *LATER]},
    ),
    "token ids": ({"prompt": [1, 2]}, {"prompt": [1, 2, 3]}),
}


@pytest.mark.parametrize(("first", "second"), TURNS.values(), ids=list(TURNS))
def test_a_later_turn_extends_the_prompt_of_the_one_before(first, second):
    assert prompt(second).startswith(prompt(first))
    assert len(prompt(second)) > len(prompt(first)) > 0


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"messages": [USER]}, {"messages": [USER | {"role": "system"}]}),
        ({"prompt": "Hello", "cache_salt": "a"}, {"prompt": "Hello", "cache_salt": "b"}),
        ({"messages": [USER]}, {"messages": [USER], "tools": [TOOL]}),
        (picture("a"), picture("b")),
    ],
)
def test_what_a_server_caches_apart_is_no_prefix(one, other):
    assert not prompt(other).startswith(prompt(one))


def test_an_attachment_counts_as_512_tokens_and_a_token_id_as_one():
    assert len(prompt(picture("x" * 1_000_000))) == len(prompt({"prompt": [7] * 512})) == 4 * 512


def test_a_body_of_tiny_attachments_does_not_swell_without_limit():
    assert len(prompt({"input": [{"type": "file"}] * 40_000})) <= 64 << 20


@pytest.mark.parametrize("extra", [b'"bias": -Infinity', b'"user": "\\ud83d"', b'"stream": 1e999'])
def test_json_that_model_servers_accept_is_routed(extra):
    for start in (b"", b"\xef\xbb\xbf"):
        assert read_request_body(start + b'{"prompt": "hi", %b}' % extra).prompt == b"hi"


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", "invalid_json"),
        (b'{"prompt": "private', "invalid_json"),
        (b'{"prompt": "private\xff"}', "invalid_json"),
        (b'{"prompt": ' + b"[" * 200_000 + b"]" * 200_000 + b"}", "invalid_json"),
        (b'["private"]', "invalid_body"),
        (b'{"model": ["private"]}', "invalid_body"),
        (b'{"model": "%b"}' % (b"private" * 200), "invalid_body"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_is_refused_without_being_quoted(body, code):
    with pytest.raises(Refusal) as caught:
        read_request_body(body)
    assert (caught.value.answer.status, caught.value.answer.error_code) == (400, code)
    assert b"private" not in caught.value.answer.body


def test_a_damaged_body_is_routed_or_refused():
    chance, routed = Random(0), 0
    pieces = [*(bytes([b]) for b in b'[]{}",:-.\\\xff'), b"null", b"NaN", b"9" * 30, b"\\ud800"]
    clean = [json.dumps(body).encode() for pair in TURNS.values() for body in pair]
    for _ in range(5000):
        with suppress(Refusal):
            routed += bool(read_request_body(damaged(chance.choice(clean), pieces, chance)).prompt)
    assert routed > 500
