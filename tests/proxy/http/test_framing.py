"""The proxy's framing against h11's, on seeded messages that are whole or damaged."""

import os
from contextlib import suppress
from random import Random

import h11

from apportion._proxy.http.fields import Fields
from apportion._proxy.http.repeats import NO_TEMPLATE
from apportion._proxy.http.replies import BadReply, LastReply, ReplyReader, ReplyWriter
from apportion._proxy.http.requests import HttpRequest, RequestReader
from tests.proxy.damage import damaged, fragments

ROUNDS = int(os.environ.get("APPORTION_FUZZ_ROUNDS", "2000"))
BODIES = [b"", b"{}", b"0\r\n\r\n", b"GET /hidden HTTP/1.1\r\nHost: a\r\n\r\n", bytes(range(256))]
LINES = [b"Accept: */*", b"X-Empty:", b"x-odd:\t a\xe9  b ", b"Connection: keep-alive, x-odd"]
UPGRADE = b"Connection: upgrade\r\nUpgrade: h2c"
PIECES = [
    *(bytes([byte]) for byte in b"\r\n\0 \t:;,-+09fx\x0b\xff"),
    b"\r\n",
    b"\r\n\r\n",
    b"\r\nContent-Length: 2",
    b"\r\nTransfer-Encoding: chunked",
    b"\r\nTransfer-Encoding: ",
    b"\r\nConnection: content-length, transfer-encoding",
    b"\r\n" + UPGRADE,
    b"f" * 17,
]


def message(start, chance, lines=LINES):
    """A valid message, and its body."""
    body = chance.choice(BODIES)
    lines = chance.sample(lines, chance.randint(0, 3))
    if chance.random() < 0.5:
        lines.append(b"content-LENGTH: %b%d" % (b"0" * chance.randint(0, 2), len(body)))
        framed = body
    else:
        lines.append(b"Transfer-Encoding: " + chance.choice([b"chunked", b"Chunked"]))
        framed = b"".join(
            b"%X%b\r\n%b\r\n" % (len(piece), chance.choice([b"", b";a=b"]), piece)
            for piece in fragments(body, chance)[:300]
        )
        framed += chance.choice([b"0\r\n\r\n", b"00\r\nX-Sum: 1\r\n\r\n"])
    chance.shuffle(lines)
    return b"\r\n".join([start, *lines, b"", framed]), body


def pipeline(chance):
    start = b"POST /v1/completions?n=%d HTTP/1.1\r\nHost: a"
    made = [message(start % n, chance, [*LINES, UPGRADE]) for n in range(chance.randint(1, 3))]
    return b"".join(data for data, _ in made), [body for _, body in made]


def h11_message(role, data):
    """The head and body of the first message, and the bytes after it. None if it is not whole."""
    parser, head, body = h11.Connection(role), None, b""
    if role is h11.CLIENT:
        parser.send(h11.Request(method="GET", target="/", headers=[("host", "a")]))
    if data:  # no data would stand for a close
        parser.receive_data(data)
    while (event := parser.next_event()) is not h11.NEED_DATA:
        if isinstance(event, h11.Request | h11.Response):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
        elif isinstance(event, h11.EndOfMessage):
            return head, body, parser.trailing_data[0]
    return None


def h11_bodies(data):
    """Those of the requests up to h11's first error, and whether there was none."""
    bodies = []
    try:
        while found := h11_message(h11.SERVER, data.lstrip(b"\r\n")):
            _, body, data = found
            bodies.append(body)
    except h11.RemoteProtocolError:
        return bodies, False
    return bodies, True


def our_requests(pieces):
    reader = RequestReader(max_header_bytes=4096, max_body_bytes=4096)
    for piece in pieces:
        reader.feed(piece)
    return list(reader.ready), reader.refusal


def expect_sound_forwarding(request):
    """A backend reads just this request from what it is sent."""
    head, body, rest = h11_message(h11.SERVER, request.head_for(b"", b"b", b"") + request.body)
    assert (head.method, head.target) == (request.method, request.target)
    assert (body, rest) == (request.body, b"")
    assert not dict(head.headers).keys() & {b"transfer-encoding", b"upgrade", b"x-sum"}


def test_valid_requests_are_read_as_h11_reads_them_however_they_are_cut():
    for seed in range(ROUNDS // 4):
        data, bodies = pipeline(chance := Random(seed))
        requests, refusal = our_requests(fragments(data, chance))
        assert ([each.body for each in requests], refusal) == (bodies, None), data
        assert h11_bodies(data) == (bodies, True)
        for request in requests:
            expect_sound_forwarding(request)


def test_damaged_requests_are_refused_or_framed_as_h11_frames_them():
    refused = compared = 0
    for seed in range(ROUNDS):
        data = damaged(pipeline(chance := Random(seed))[0], PIECES, chance)
        requests, refusal = our_requests(fragments(data, chance))
        ours = [each.body for each in requests]
        assert ours == [each.body for each in our_requests([data])[0]], data
        theirs, _ = h11_bodies(data)
        assert ours[: len(theirs)] == theirs[: len(ours)], data
        for request in requests:
            if request.target.startswith(b"/v1/completions?"):  # others get 404
                expect_sound_forwarding(request)
        refused += refusal is not None
        compared += bool(ours and theirs)
    assert min(refused, compared) > ROUNDS / 5


def relayed(pieces, last=None):
    """What a client gets of a backend's reply, and whether the reply was whole."""
    request = HttpRequest.of(b"POST", b"/", Fields(b"", {}, 0), legacy=False, keep_alive=True)
    reader, writer, sent = ReplyReader(last or LastReply()), None, b""
    reader.expect_reply(request.method)
    with suppress(BadReply):
        for piece in pieces:
            reader.feed(piece)
            if reader.head is not None:
                writer = writer or ReplyWriter(reader.head, request, b"")
                sent += writer.frame(b"".join(reader.body), reader.complete)
                reader.body.clear()
            if reader.complete:
                return sent, True
    return sent, False


def test_valid_replies_keep_their_bodies_however_they_are_cut():
    for seed in range(ROUNDS // 4):
        data, body = message(b"HTTP/1.1 200 Fine", chance := Random(seed))
        sent, whole = relayed(fragments(data, chance))
        assert whole, data
        assert h11_message(h11.CLIENT, sent)[1:] == (body, b""), data


def test_a_damaged_reply_reaches_the_client_as_valid_http_and_looks_whole_only_if_it_was():
    compared = 0
    for seed in range(ROUNDS):
        data = damaged(message(b"HTTP/1.1 200 Fine", chance := Random(seed))[0], PIECES, chance)
        sent, whole = relayed(fragments(data, chance))
        got = h11_message(h11.CLIENT, sent)
        assert (got is not None) == whole, data
        theirs = None
        with suppress(h11.RemoteProtocolError):
            theirs = h11_message(h11.CLIENT, data)
        if whole and theirs:
            assert got[1:] == (theirs[1], b""), data
            compared += 1
    assert compared > ROUNDS / 10


def lookalikes(start, chance):
    """Messages with one head and various bodies. Some are damaged, and some are cut in two."""
    lines = [*chance.sample([*LINES, b"X-Share: 5%d"], 2), b"Content-Length: LENGTH"]
    chance.shuffle(lines)
    head = b"\r\n".join([start, *lines, b"", b""])
    for _ in range(6):
        body = chance.choice(BODIES)
        data = head.replace(b"LENGTH", b"%d" % len(body)) + body
        data = damaged(data, PIECES, chance, 1) if chance.random() < 0.2 else data
        yield fragments(data, chance) if chance.random() < 0.2 else [data]


def test_a_request_whose_head_repeats_is_read_as_if_it_were_parsed():
    def read(pieces, parse_all):
        reader, requests, spared = RequestReader(max_header_bytes=4096, max_body_bytes=200), [], 0
        fields = None
        for piece in pieces:
            if parse_all:
                reader._template = NO_TEMPLATE
            reader.feed(piece)
            while reader.ready:
                each = reader.ready.popleft()
                spared, fields = spared + (each.fields is fields), each.fields
                requests.append((each.head_for(b"", b"b", b""), each.body, each.keep_alive))
        return (requests, reader.refusal and reader.refusal.answer.status), spared

    repeats = 0
    for seed in range(ROUNDS // 2):
        messages = lookalikes(b"POST /v1/completions HTTP/1.1\r\nHost: a", Random(seed))
        pieces = [piece for each in messages for piece in each]
        fast, spared = read(pieces, parse_all=False)
        assert (fast, 0) == read(pieces, parse_all=True), pieces
        repeats += spared
    assert repeats > ROUNDS / 10


def test_a_reply_whose_head_repeats_is_relayed_as_if_it_were_parsed():
    repeats = 0
    for seed in range(ROUNDS // 2):
        last = LastReply()
        for pieces in lookalikes(b"HTTP/1.1 200 OK", Random(seed)):
            head, _, body = b"".join(pieces).partition(b"\r\n\r\n")
            repeats += head == last.template % len(body)
            assert relayed(pieces, last) == relayed(pieces), pieces
    assert repeats > ROUNDS / 10
