"""What the bridge passes on from the real dsh, and what the plugins make of it, on both routes."""

import asyncio
import gzip
import json
import random
import zlib

import pytest
from aiohttp import web

from dsh_hooks import hookimpl, signals
from dsh_hooks.testing import Limit, Status, file_task
from support import ALL

pytestmark = pytest.mark.harness("dsh")
KEY = "plain/words-with-no-key-shape"


@pytest.fixture(params=["official", "relay"])
def dsh(rig, request):
    rig.relay = request.param == "relay"
    return rig


class Spy:
    def __init__(self):
        self.responses = []

    @hookimpl
    def classify_failure(self, response):
        self.responses.append(response)


def error(message, **fields):
    return json.dumps({"error": {"message": message, **fields}}, ensure_ascii=False)


def retry_events(rig):
    events = (each["event"] for each in rig.session_events)
    return [event["data"] for event in events if event["type"] == "llm/retry"]


def test_throttles_are_waited_out_and_an_overflow_sent_as_500_migrates(dsh):
    billing = "You exceeded your current quota of tokens per minute. Check your billing details."
    dsh.start(*ALL)
    dsh.provider.script(
        Status(429, body=error(billing, code="insufficient_quota")),
        Status(429, headers={"retry-after-ms": "12500"}),
        Status(400, "请求过于频繁，请 11 秒后重试"),
    )

    def small_window(call):
        """Refuses a session after two files, and any call to compact it."""
        overgrown = call.tokens > dsh.provider.calls[0].tokens + 2500
        overgrown |= "compaction engine" in call.conversation
        return Status(500, "输入长度超过上限，请缩短后再试") if overgrown else None

    dsh.provider.rule = small_window
    first = dsh.send(file_task("a", 4, tokens=1500))
    result = dsh.finish(first)

    assert result.finished and result.session_id != first
    assert dsh.provider.written == [f"a-{number}.txt" for number in (1, 2, 3, 4)]
    shown = retry_events(dsh)[:3]
    assert [each["failure"]["code"] for each in shown] == ["RATE_LIMIT"] * 3
    assert [each["failure"]["status"] for each in shown] == [429, 429, 400]
    assert [each["delayMs"] for each in shown[1:]] == [12_500, 11_000]
    sent = [call.at for call in dsh.provider.calls]
    assert sent[2] - sent[1] >= 12.5 and sent[3] - sent[2] >= 11


def test_a_wrong_key_stops_soon_and_an_echoed_key_is_written_nowhere(dsh, caplog, capfd):
    caplog.set_level("DEBUG", "dsh_hooks")
    spy = Spy()
    dsh.environment["DEEPSEEK_API_KEY"] = KEY
    dsh.start(*ALL, spy)
    escaped = error(f"{KEY} is busy").replace("/", "\\/")
    dsh.provider.script(Status(503, body=escaped, headers={"x-ratelimit-owner": KEY}))
    assert dsh.run().finished
    dsh.provider.key = "another"
    end = dsh.run().end

    assert end.failure.code == "AUTH" and "Incorrect API key" in end.failure.message
    assert sum(call.working for call in dsh.provider.calls) == 2 + 6
    files = [path for path in dsh.home.rglob("*") if path.is_file() and not path.is_symlink()]
    stored = b"".join(path.read_bytes() for path in files).decode(errors="replace")
    seen = [spy.responses, dsh.trace, dsh.events, dsh.session_events, capfd.readouterr()]
    assert KEY.partition("/")[2] not in f"{seen} {caplog.text} {stored}"


def stored_brotli(data):
    return (len(data) - 1 << 4 | 1 << 20).to_bytes(3, "little") + data + b"\x03"


def stored_zstd(data):
    block = (len(data) << 3 | 1).to_bytes(3, "little")
    return b"\x28\xb5\x2f\xfd\x20" + bytes([len(data)]) + block + data


def test_bodies_arrive_decoded_and_bounded(dsh, monkeypatch):
    encoders = {"gzip": gzip.compress, "deflate": zlib.compress, "identity": bytes}
    encoders |= {"br": stored_brotli, "zstd": stored_zstd}

    def encoded(fault):
        body = encoders[fault.headers["content-encoding"]](fault.text.encode())
        return web.Response(status=fault.status, body=body, headers=fault.headers)

    def send(status, body, coding):
        headers = {"content-encoding": coding, "content-type": "text/event-stream"}
        return Status(status, body=body, headers=headers | {"set-cookie": "a=b"})

    monkeypatch.setattr("dsh_hooks.testing.server._refusal", encoded)
    short = error("请求过于频繁")
    long = "".join(f": {random.Random(line).randbytes(60).hex()}\n\n" for line in range(2500))
    stream = f"{long}event: error\ndata: {short}\n\n"
    spy = Spy()
    dsh.start("reconnect", spy, settings={"reconnect": {"maxDelayMs": 1000}})
    dsh.provider.script(
        *(send(429, short, coding) for coding in encoders),
        *(send(503, long, coding) for coding in ("identity", "gzip")),
        *(send(200, stream, coding) for coding in ("identity", "gzip")),
    )

    assert dsh.run().finished
    bodies = [response.body for response in spy.responses]
    assert bodies[:5] == [short] * 5
    assert bodies[5:7] == [long[:65_536]] * 2
    assert all(stream.endswith(body) and 65_000 < len(body) <= 65_536 for body in bodies[7:])
    assert [wait.code for wait in dsh.signals(signals.Waiting)][7:] == ["RATE_LIMIT"] * 2
    assert not any("set-cookie" in response.headers for response in spy.responses)


def test_a_stream_of_keep_alives_is_closed_and_one_that_has_begun_is_not(dsh, monkeypatch):
    open_requests = []

    class Watch(Limit):
        def check(self, call):
            open_requests.append(call)

        def finished(self, call):
            open_requests.remove(call)

    write_eof = web.StreamResponse.write_eof

    async def pause_midway(response, data=b""):
        if cut := data.find(b"\n\n", data.find(b'"ok"')) + 2 if data else 0:
            await response.write(data[:cut])
            await asyncio.sleep(1.2)  # The bridge's timer runs on real time.
            data = data[cut:]
        await write_eof(response, data)

    monkeypatch.setattr(web.StreamResponse, "write_eof", pause_midway)
    dsh.provider.limit = Watch()
    dsh.provider.latency = lambda call: 100_000 if call is dsh.provider.calls[0] else 0
    dsh.start("reconnect", settings={"dsh-hooks": {"firstDataTimeoutMs": 500}})

    assert dsh.run().text == "ok"
    assert [each["failure"]["code"] for each in retry_events(dsh)] == ["TIMEOUT"]
    assert len(dsh.provider.calls) == 2
    assert dsh.provider.calls[0] not in open_requests
