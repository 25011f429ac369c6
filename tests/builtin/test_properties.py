"""No response raises, costs more than its size, or leaks a key."""

import json
import math

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dsh_hooks import Failure, Response, converter
from dsh_hooks.builtin.classifier import numbers, report, verdict, waits
from dsh_hooks.builtin.classifier.reading import refine

NOW = 2e9
WORDS = [
    *("limit ", "requested ", "used ", "tokens ", "per ", "minute", "day", "TPM ", "context "),
    *("exceeds ", "try again in ", "resets at ", "2033-13-45 25:61 UTC", "2033-06-01T01:01+99"),
    *(
        "0",
        "-",
        "1",
        "9" * 20,
        "1,000",
        ".",
        "k",
        "ms",
        "h",
        "٣",
        "²",
        " > ",
        "秒后重试",
        "每",
        "/",
    ),
    *("\n\n", "data: ", "event: error\n", "<", "<script", "&#", "\ud800", "\0", "Tue, 1 Jan "),
]
KEYS = ["error", "message", "code", "type", "retry_after", "resets_at", "limit", "n_ctx"]
KEYS += ["choices", "response", "base_resp", "quotaId", "X-RateLimit-Remaining"]
HEADERS = ["retry-after", "retry-after-ms", "date", "x-ratelimit-remaining", "x-ratelimit-reset"]

texts = st.lists(st.sampled_from(WORDS), max_size=12).map("".join) | st.text()
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
).map(json.dumps)
binary = st.binary().map(lambda data: data.decode(errors="replace"))
responses = st.builds(
    Response,
    st.sampled_from([200, 400, 429, 500]) | st.integers(-1, 1000),
    st.dictionaries(st.sampled_from(HEADERS), texts, max_size=3),
    texts | values | values.map("data: {}\n\n".format) | binary,
)


def read(response):
    return refine(Failure("UNREAD"), response, "", (), NOW)


@given(responses)
@example(Response(300, {}, ""))
def test_any_response_gives_a_failure_that_can_be_acted_on(response):
    failure = read(response)
    assert failure.retry_after is None or 0 < failure.retry_after <= waits.LONGEST_WAIT
    assert not (failure.oversized and failure.retry_after)
    assert all(math.isfinite(n) and n >= 0 for n in (failure.limit or 0, failure.window or 0))
    assert failure.code == "UNREAD" or failure.evidence
    json.dumps(converter.unstructure(failure), allow_nan=False)


@given(responses)
def test_a_401_is_never_read_as_worth_a_resend(response):
    assert read(Response(401, response.headers, response.body)).code in ("AUTH", "QUOTA")


@pytest.mark.parametrize("status", [200, 429])
@pytest.mark.parametrize("piece", ["[", '{"error":', "9", "<script", "<", "data:\n\n", "limit 1 "])
def test_only_a_bounded_part_of_a_huge_body_is_examined(status, piece, mocker):
    spies = [
        (mocker.spy(report, "_json"), 0, report.MAX_BODY),
        (mocker.spy(numbers, "_plain"), 0, report.MAX_TEXT),
        (mocker.spy(verdict._Table, "in_text"), 1, report.MAX_TEXT),
    ]
    body = piece * (10_000_000 // len(piece))
    failure = read(Response(status, {"retry-after": body}, body))
    assert failure.code == ("RATE_LIMIT" if status == 429 else "UNREAD")
    assert len(failure.message) <= 500
    for spy, position, most in spies:
        assert all(len(call.args[position]) <= most for call in spy.call_args_list)


def test_an_echoed_key_is_masked_wherever_the_text_is_cut(rig, monkeypatch):
    monkeypatch.setenv("RELAY_API_KEY", "Zq7TopSecretOfThisUser")
    host = rig.start().host
    for key in ("Zq7TopSecretOfThisUser", "sk-Zq7UnknownToTheEnvironment"):
        for padding in (0, *range(455, 500, 5), *range(3950, 4000, 5)):
            words = f"{'.' * padding} credits of {key} exhausted"
            for body in (words, json.dumps({"error": {"message": words, "code": key}})):
                failure = host.classify_failure(Failure("AUTH"), Response(403, {}, body))
                assert "zq7" not in repr(failure).lower()
