import pytest

from dsh_coordinator.pacing.announced import read_buckets
from dsh_hooks import Failure, Outcome, Request, Session
from dsh_hooks.testing import PromptCache, Stacked, TokenBucket, file_task
from support import ALL


def send(rig, outcome=None):
    """Give the seconds for which the request was held."""
    request, began = Request("r", Session("s"), "p", "m", tokens=1000), rig.clock.now()
    rig.wait(rig.host.admit_request(request))
    rig.host.request_finished(request, outcome or Outcome())
    return rig.clock.now() - began


def headers(*values):
    names = (f"x-ratelimit-{part}-tokens" for part in ("limit", "remaining", "reset"))
    return dict(zip(names, values, strict=False))


def test_headers_alone_hold_nothing(rig):
    send(rig.start("coordinator"), Outcome(headers=headers("6000", "0", "60s")))
    assert send(rig) == 0


def test_one_refusal_that_states_a_limit_holds_nothing(rig):
    failure = Failure("RATE_LIMIT", limit=3, used=3, requested=1, unit="requests", window=60)
    send(rig.start("coordinator"), Outcome(failure))
    assert send(rig) == send(rig) == 0


@pytest.mark.parametrize(
    "values", [("-1", "-1"), ("0", "0"), ("inf", "0"), ("nan", "0"), ("x", ""), ("5", "9")]
)
def test_headers_that_make_no_sense_announce_nothing(values):
    assert read_buckets(Outcome(headers=headers(*values)), 0) == ()


def test_a_limit_in_the_errors_text_is_read_like_a_header():
    failure = Failure("RATE_LIMIT", limit=6000, used=4500, unit="tokens", window=60)
    (bucket,) = read_buckets(Outcome(failure), 0)
    assert (bucket.limit, bucket.remaining, bucket.reset) == (6000, 1500, 45)


@pytest.mark.parametrize(
    ("limit", "header", "counts", "unit"),
    [
        (60_000, "project-tokens", lambda call: call.tokens, "tokens"),
        (9000, "input-tokens", lambda call: call.tokens - call.cached_tokens, "uncached tokens"),
        (6000, "output-tokens", lambda call: call.output_tokens, "output tokens"),
    ],
)
def test_what_an_announced_bucket_counts_is_told_from_its_use(rig, limit, header, counts, unit):
    def answer_at_length(call):
        call.output_tokens = 500

    bucket = TokenBucket(limit, announce=True, header=header, counts=counts)
    provider = rig.start(*ALL).provider
    provider.limit, provider.rule = Stacked([PromptCache(), bucket]), answer_at_length
    for name in "abcdef":
        rig.send(file_task(name, 40, 200))
    rig.advance(500)
    shown = {"unit": unit, "limit": limit, "seconds": 60, "source": "provider"}
    assert rig.host.status()["routes"][0]["limits"] == [shown]
