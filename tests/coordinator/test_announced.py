import pytest

from dsh_hooks import Failure, Outcome, Request, Session

OPENAI = "x-ratelimit-{}-tokens"
ANTHROPIC = "anthropic-ratelimit-input-tokens-{}"


def send(rig, outcome=None, tokens=1000):
    """Give the seconds for which the request was held."""
    request, began = Request("r", Session("s"), "p", "m", tokens=tokens), rig.clock.now()
    rig.wait(rig.host.admit_request(request))
    rig.host.request_finished(request, outcome or Outcome())
    return rig.clock.now() - began


def headers(pattern, *values):
    return dict(zip(map(pattern.format, ("limit", "remaining", "reset")), values, strict=False))


@pytest.mark.parametrize(
    ("pattern", "reset"),
    [
        (OPENAI, "1m0s"),
        (OPENAI, "60000ms"),
        (OPENAI, " 60 "),
        (OPENAI, "1800000060"),
        (OPENAI, "1800000060000"),
        (OPENAI, "soon"),
        (OPENAI, "1.2.3s"),
        (ANTHROPIC, "2027-01-15T08:01:00Z"),
    ],
)
def test_a_request_waits_for_the_room_that_headers_promise(rig, pattern, reset):
    send(rig.start("coordinator"), Outcome(headers=headers(pattern, "6000", "0", reset)))
    assert send(rig) == pytest.approx(10, abs=0.5)
    assert rig.host.status()["routes"][0]["limits"] == [
        {"unit": "tokens", "limit": 6000, "seconds": 60, "source": "provider"}
    ]


@pytest.mark.parametrize(
    "values",
    [("6000", "1000"), ("-1", "-1"), ("0", "0"), ("inf", "0"), ("nan", "0"), ("x", ""), ("5", "9")],
)
def test_headers_that_leave_room_or_make_no_sense_hold_nothing(rig, values):
    send(rig.start("coordinator"), Outcome(headers=headers(OPENAI, *values)))
    assert send(rig) == 0


def test_the_providers_own_count_corrects_our_estimate(rig):
    told = Outcome(headers=headers(OPENAI, "6000", "0", "60s"), input_tokens=2000)
    send(rig.start("coordinator"), told)
    assert send(rig) == pytest.approx(20, abs=0.5)


def test_a_limit_in_the_errors_text_is_used(rig):
    failure = Failure("RATE_LIMIT", limit=6000, used=5500, requested=1000, unit="tokens", window=60)
    send(rig.start("coordinator"), Outcome(failure))
    assert send(rig) == pytest.approx(5, abs=0.5)


def test_a_request_above_the_whole_limit_is_not_held(rig):
    send(rig.start("coordinator"), Outcome(headers=headers(OPENAI, "6000", "0", "60s")))
    assert send(rig, tokens=7000) == 0


def test_no_header_holds_a_request_for_much_more_than_a_minute(rig):
    send(rig.start("coordinator"), Outcome(headers=headers(OPENAI, "6000", "0", "20h")))
    assert 60 <= send(rig) <= 65
