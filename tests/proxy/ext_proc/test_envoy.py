"""Clients, a real Envoy, the router's process as its endpoint picker over TLS, and backends."""

import json
import re
import signal
from contextlib import suppress

import pytest

from harness.envoy import envoy
from tests.proxy.backend import END, STREAM, holds, sends, sized
from tests.proxy.configs import listing, one_at_a_time, prefill_and_decode, written
from tests.proxy.program import ROUTE, Router, started
from tests.proxy.rig import PROMPT
from tests.proxy.wire import Wire, ask, chunk, get, request, until

pytestmark = pytest.mark.server


class Gateway(Router):
    @classmethod
    async def start(cls, rig, folder, *arguments):
        log_file = folder / "router.log"
        command = [*ROUTE, "--ext-proc=127.0.0.1:0", "--admin-listen=127.0.0.1:0", *arguments]
        with log_file.open("w") as log:
            self = cls(rig.enter_context(started(command, stdout=log, stderr=log)), log_file)
        await until(lambda: "with TLS" in self.log or self.process.poll() is not None, 60)
        self.admin_port, picker = map(int, re.findall(r" on \S*127.0.0.1:(\d+)", self.log))
        self.port = rig.enter_context(envoy(folder, picker))

        async def answers():
            with suppress(ConnectionRefusedError):
                return (await self.ask(get("/v1/models"))).status == 200

        await until(answers, 60, pause=0.1)
        return self

    async def ask(self, data):
        return await ask(self.port, data)

    async def connect(self, rig, data):
        wire = await Wire.open(self.port)
        rig.callback(wire.close)
        wire.send(data)
        return wire

    async def page(self, path):
        return await ask(self.admin_port, get(path))

    async def is_idle(self):
        return not any(each["in_flight"] for each in (await self.page("/endpoints")).json.values())


async def test_requests_follow_their_prefix_and_streams_flow_even_while_it_drains(rig, tmp_path):
    backends = {f"endpoint-{number}": await rig.backend() for number in (1, 2, 3)}
    stranger = await rig.backend()
    urls = [f"--endpoint={each.url}" for each in backends.values()]
    gateway = await Gateway.start(rig, tmp_path, *urls)
    forged = f"x-gateway-destination-endpoint: 127.0.0.1:{stranger.port}"
    asking = request({"prompt": PROMPT}, "/v1/completions", forged, "x-prefiller-host-port: a:1")
    (name,) = {(await gateway.ask(asking)).endpoint for _ in range(5)}
    home = backends[name]
    assert (len(home.calls), stranger.calls) == (5, [])
    assert "x-prefiller-host-port" not in home.calls[0].headers

    large = json.dumps({"model": "m", "prompt": PROMPT * 200}).encode()
    home.serve = sends(sized(large))
    assert (await gateway.ask(request(large))).body == large == home.calls[-1].body
    assert home.calls[-1].headers["content-length"] == str(len(large))
    assert (await gateway.ask(request(b"{"))).error == (400, "invalid_json")
    assert (await gateway.ask(request({}, "/v1/load_lora_adapter"))).status == 404

    home.serve = sends(STREAM + chunk(b"data: one\n\n"))
    leaver = await gateway.connect(rig, request({"prompt": PROMPT, "stream": True}))
    await leaver.head()
    leaver.close()
    await until(gateway.is_idle)
    stream = await gateway.connect(rig, request({"prompt": PROMPT, "stream": True}))
    head = await stream.head()
    assert await stream.piece() == b"data: one\n\n"
    shown = (await gateway.page(f"/requests/{head.headers['x-apportion-request-id']}")).json
    assert (shown["endpoint"], shown["duration_ms"]) == (name, None)
    assert shown["ttft_ms"] is not None
    gateway.process.send_signal(signal.SIGTERM)
    await until(lambda: "draining" in gateway.log)
    home.calls[-1].write(chunk(b"data: two\n\n") + END)
    assert await stream.rest() == b"data: two\n\n"
    assert await gateway.exit_code() == 0
    assert "Traceback" not in gateway.log


async def test_prefill_headers_queues_and_shedding_reach_through_it(rig, tmp_path):
    prefill, decode = await rig.backend(), await rig.backend(holds)
    roles = {
        "p": (prefill, {"llm-d.ai/role": "prefill"}),
        "d": (decode, {"llm-d.ai/role": "decode"}),
    }
    config = prefill_and_decode()
    queueing = one_at_a_time(maxRequests="1")
    config = queueing | config | {"plugins": config["plugins"] + queueing["plugins"]}
    options = [f"--endpoints-file={listing(tmp_path / 'list', **roles)}"]
    options.append(f"--config={written(tmp_path / 'config', config)}")
    gateway = await Gateway.start(rig, tmp_path, *options)

    def queued(count):
        async def holds():
            return b'queued{priority="0"} %d' % count in (await gateway.page("/metrics")).body

        return holds

    await until(gateway.is_idle)
    first = await gateway.connect(rig, request())
    await until(lambda: decode.calls)
    assert decode.calls[0].headers["x-prefiller-host-port"] == f"127.0.0.1:{prefill.port}"
    leaver = await gateway.connect(rig, request())
    await until(queued(1))
    shed = await gateway.ask(request())
    assert shed.error == (429, "rejected_saturated")
    assert shed.headers["x-llm-d-request-dropped-reason"] == "rejected-saturated"
    leaver.close()
    await until(queued(0))
    second = await gateway.connect(rig, request())
    await until(queued(1))
    decode.serve = sends(sized())
    decode.calls[0].write(sized())
    assert [(await each.reply()).status for each in (first, second)] == [200, 200]
    assert (len(decode.calls), prefill.calls) == (2, [])
