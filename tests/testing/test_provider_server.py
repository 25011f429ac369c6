"""What the simulated provider puts on the wire, read with a plain HTTP client."""

import json
from http.client import HTTPConnection, IncompleteRead

import pytest

from dsh_hooks.testing import (
    Answer,
    Cut,
    Endless,
    FastClock,
    Provider,
    ProviderServer,
    Stall,
    Status,
    StreamError,
    ToolCall,
    Usage,
)

ANTHROPIC, OPENAI = "/v1/messages", "/v1/chat/completions"
MESSAGES = [{"role": "user", "content": "word " * 80}]
both_formats = pytest.mark.parametrize("path", [ANTHROPIC, OPENAI])


def ask(path, fault=None, stream=True, **options):
    """The response's text, and the provider's record of the call."""
    provider = Provider(FastClock(1000), **{"rule": lambda call: fault} | options)
    with ProviderServer(provider) as server:
        connection = HTTPConnection(server.url.removeprefix("http://"), timeout=30)
        try:
            body = json.dumps({"model": "m", "stream": stream, "messages": MESSAGES})
            connection.request("POST", path, body)
            text = connection.getresponse().read().decode()
        finally:
            connection.close()
    return text, provider.calls[0]


def events(text):
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]


def test_reasoning_comes_first_and_ends_with_its_signature():
    text, _ = ask(ANTHROPIC, Answer("Yes.", reasoning="Hm.", signature="sig", stop="length"))
    assert [each["delta"] for each in events(text) if "delta" in each] == [
        {"type": "thinking_delta", "thinking": "Hm."},
        {"type": "signature_delta", "signature": "sig"},
        {"type": "text_delta", "text": "Yes."},
        {"stop_reason": "max_tokens"},
    ]


def test_raw_arguments_and_a_stop_reason_reach_an_openai_client():
    cut = Answer("", (ToolCall("write", raw_arguments='{"file'),), stop="max_tokens")
    *_, arguments, last = (each["choices"][0] for each in events(ask(OPENAI, cut)[0]))
    assert arguments["delta"]["tool_calls"][0]["function"]["arguments"] == '{"file'
    assert last["finish_reason"] == "length"


def test_each_format_counts_cached_tokens_in_its_own_way():
    def cache(call):
        call.cached_tokens, call.output_tokens = 60, 7

    text, call = ask(ANTHROPIC, rule=cache)
    first, *_, ending, _ = events(text)
    assert first["message"]["usage"]["input_tokens"] == call.tokens - 60
    assert first["message"]["usage"]["cache_read_input_tokens"] == 60
    assert ending["usage"] == {"output_tokens": 7}
    assert json.loads(ask(OPENAI, stream=False, rule=cache)[0])["usage"] == {
        "prompt_tokens": call.tokens,
        "completion_tokens": 7,
        "total_tokens": call.tokens + 7,
        "prompt_tokens_details": {"cached_tokens": 60},
    }


@both_formats
def test_usage_can_be_absent_or_false(path):
    assert "_tokens" not in ask(path, Answer("Hi.", usage=None))[0]
    assert '_tokens": 4321' in ask(path, Answer("Hi.", usage=Usage(4321)))[0]


@both_formats
def test_a_stall_after_output_sends_keep_alives_and_then_the_rest(path):
    text, call = ask(path, Stall(200, Answer("Well, ")))
    ping = "event: ping" if path == ANTHROPIC else ": keep-alive"
    assert text.index("Well, ") < text.index(ping) < text.index('"ok"')
    assert call.answer.text == "Well, ok"
    assert call.ended_at - call.at >= 200


@both_formats
def test_an_endless_stream_is_bounded_and_never_finishes(path):
    text, call = ask(path, Endless("Again. ", interval=1, seconds=30))
    assert text.count("Again. ") == 30
    assert call.billed and call.answer is None


@both_formats
def test_a_slow_answer_comes_in_chunks(path):
    text, call = ask(path, Answer("abcdef", chunk_size=2, chunk_seconds=10))
    assert text.index('"ab"') < text.index('"cd"') < text.index('"ef"')
    assert call.ended_at - call.at >= 30


@both_formats
def test_an_error_can_follow_output(path):
    text, _ = ask(path, StreamError("Overloaded", "overloaded_error"))
    assert events(text)[-1]["error"] == {"type": "overloaded_error", "message": "Overloaded"}


@both_formats
def test_a_cut_can_drop_the_connection(path):
    with pytest.raises(IncompleteRead) as raised:
        ask(path, Cut(Answer("Half"), reset=True))
    assert b"Half" in raised.value.partial


def test_a_refusal_can_be_late_and_is_not_billed():
    _, call = ask(OPENAI, Status(504), header_latency=lambda call: 60)
    assert call.ended_at - call.at >= 60
    assert not call.billed


def test_a_call_keeps_the_request_unless_told_not_to():
    _, kept = ask(OPENAI)
    _, dropped = ask(OPENAI, keep_text=False)
    assert (kept.wire, kept.messages, kept.size) == ("openai", MESSAGES, len(kept.body))
    assert (dropped.body, dropped.size) == (b"", kept.size)
