"""Each kind of failure, in several providers' manner. The readings are model-labelled."""

import json
from datetime import UTC, datetime
from email.utils import formatdate

import pytest

from dsh_hooks import Failure, Response
from dsh_hooks.builtin.classifier.reading import refine

NOW = datetime(2031, 5, 6, 12, tzinfo=UTC).timestamp()
OVERFLOW = "CONTEXT_WINDOW_EXCEEDED"


def error(message="", **fields):
    return json.dumps({"error": {"message": message, **fields}})


def event(value, name=None):
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(value)}\n\n"


def read(status, body="", headers=None, dsh=None):
    failure = dsh or Failure("UNREAD")
    return refine(failure, Response(status, headers or {}, body), "relay", (), NOW)


CODES = {
    "RATE_LIMIT": [
        (429, ""),
        (429, error("Quota exceeded: tokens per minute. See billing.", code="insufficient_quota")),
        (429, error("Quota exceeded, try again in 20s", code="insufficient_quota")),
        (429, error("Exceeded your current quota", status="RESOURCE_EXHAUSTED")),
        (429, error("Quota exceeded for chat_requests_per_minute_per_project")),
        (429, error("Allocated quota exceeded", code="insufficient_quota")),
        (429, error("Too many tokens, please wait before trying again.")),
        (429, error("Input tokens exceed the limit")),
        (429, error("The request exceeds the size allowed at peak load. Retry after 9 seconds.")),
        (429, error("Your quota for this minute is used up", code="insufficient_quota")),
        (429, error("Over 9 RPM. Paid keys get 5000 requests per day at most, a higher limit.")),
        (429, error("Rate limit reached. Upgrade today for a higher daily limit.")),
        (429, error("TPM limit hit, remaining quota: 0")),
        (429, error("Limit of 100 requests per hour reached")),
        (429, error("Overloaded", type="overloaded_error")),
        (402, error("Credits are exceeded while other requests are in flight")),
        (403, error("User rate limit exceeded")),
        (400, error("请求过于频繁")),
        (500, error("Token limit reached; you are rate limited")),
        (429, error("额度超限：每分钟最多 20 次")),
    ],
    "QUOTA": [
        (402, ""),
        (402, error("Token quota: 300, requested: 9000")),
        (403, error("Balance: $0. Please recharge.")),
        (429, error("See your plan.", type="insufficient_quota")),
        (429, error("RateLimitError: you exceeded your current quota", type="throttling_error")),
        (429, error("Limited to 900 calls / month")),
        (429, error("Too many tokens per day")),
        (429, error("You have exceeded the 5-hour usage quota.")),
        (429, error("week allocated quota exceeded", code="throttling")),
        (429, error("No capacity left on your plan; it resets after 3h2m.")),
        (429, error("Quota exceeded for metric: input_token_count, limit: 0. Retry in 9s.")),
        (429, error("请稍后再试", code="billing_not_active")),
        (400, error("Your credit balance is too low", type="invalid_request_error")),
        (400, error("Budget has been exceeded! Cost: 12, budget: 10")),
        (401, error("该令牌额度已用尽")),
        (403, error("Your team doesn't have any credits yet")),
        (500, error("insufficient balance", type="api_error")),
        (429, error("今日调用次数已达上限")),
    ],
    OVERFLOW: [
        (413, "<html><title>413 Request Entity Too Large</title></html>"),
        (500, error("The request exceeds the available context size")),
        (500, error("对话内容过长")),
        (400, error("Total tokens of image and text exceed max message tokens")),
        (400, error("Input tokens exceed the limit", code="quota_exceeded")),
        (400, error("tokens in request more than max tokens allowed")),
        (400, error("?", code="context_length_exceeded")),
        (429, error("The prompt is too long")),
        (400, error("Too many images in this conversation")),
    ],
    "INVALID_REQUEST": [
        (400, error("max_tokens exceeds the model's maximum of 8192 tokens")),
        (429, "Every key failed; the last said status 400: invalid thinking block"),
        (404, error("Use the completions endpoint for this one")),
        (400, error("Range of max_tokens should be [1, 4096]")),
        (400, error("budget_tokens: budget is too low")),
        (400, error("The image exceeds 5 MB: request too large")),
        (400, error("Unknown parameter: 'timeout'")),
        (400, error("The model called a tool that was not found")),
        (422, json.dumps({"detail": [{"msg": "Not allowed", "input": "insufficient balance"}]})),
    ],
    "AUTH": [
        (401, error("Invalid API key, or insufficient credits")),
        (401, error("Unauthorized; anonymous callers are limited to 5 requests per minute")),
        (403, error("Forbidden. Try again later.")),
        (400, error("API key not valid")),
    ],
    "MODEL_NOT_FOUND": [
        (404, json.dumps({"error": 'model "big" not found'})),
        (404, error("model: big-9", type="not_found_error")),
        (503, error("当前分组下没有模型：无可用渠道")),
    ],
    "SERVER": [
        (529, ""),
        (400, error("No response from upstream")),
        (502, error("Upstream response body too large")),
        (500, error("Max retries exceeded with url: /v1/tokens")),
        (500, error("Invalid API key", type="invalid_request_error")),
        (500, error("max retries exceeded: context canceled")),
        (503, error("Could not check the credit limit")),
        (400, error("系统繁忙")),
        (502, '<html><script src="/challenge-platform/a">rate limit</script>Bad gateway</html>'),
    ],
    "TIMEOUT": [
        (408, ""),
        (524, "Try again later"),
        (500, error("context deadline exceeded (Client.Timeout or context cancellation)")),
    ],
    "TRANSPORT": [
        (403, '<html><script src="/cdn-cgi/challenge-platform/a"></script></html>'),
        (500, error("upstream: http2 stream error while reading the body")),
        (502, "read tcp: connection reset by peer"),
    ],
}


@pytest.mark.parametrize(
    ("code", "status", "body"), [(code, *case) for code in CODES for case in CODES[code]]
)
def test_a_failure_is_read_by_its_kind(code, status, body):
    failure = read(status, body)
    assert (failure.code, failure.oversized) == (code, False)
    assert failure.evidence


WORDS = "余额不足"
SHAPES = [
    (400, WORDS),
    (400, "\ufeff" + error(WORDS)),
    (400, json.dumps({"msg": WORDS})),
    (400, json.dumps([{"error": {"message": WORDS}}])),
    (400, json.dumps({"errors": [{"detail": WORDS}]})),
    (400, error("Provider returned error", metadata={"raw": error(WORDS)})),
    (400, error(f"Upstream said: {error(WORDS)} (twice)")),
    (400, error(f"{WORDS} and so on", padding="x" * 100_000)),
    (400, event({"error": {"message": WORDS}})),
    (400, f"<html><style>a {{}}</style><h1>&#{ord(WORDS[0])};{WORDS[1:]}</h1></html>"),
    (200, ": ping\r\n\r\n" + event({"error": WORDS}).replace("\n", "\r\n")),
    (200, f"event: error\ndata: {WORDS}\n\n"),
    (200, event({"type": "response.failed", "response": {"error": {"message": WORDS}}})),
    (200, event({"choices": []}).strip() + "\n" + event({"error": WORDS})),
    (200, json.dumps({"base_resp": {"status_code": 1008, "status_msg": WORDS}})),
]


@pytest.mark.parametrize(("status", "body"), SHAPES, ids=range(len(SHAPES)))
def test_the_providers_words_are_found_in_any_wrapping(status, body):
    failure = read(status, body, dsh=Failure("SERVER", "request failed"))
    assert failure.code == "QUOTA"
    assert failure.message.startswith("request failed: ")


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"code": 429}, "RATE_LIMIT"),
        ({"type": "rate_limit_error"}, "RATE_LIMIT"),
        ({"type": "authentication_error"}, "AUTH"),
        ({"type": "api_error"}, "SERVER"),
    ],
)
def test_within_a_stream_the_errors_type_stands_in_for_the_status(fields, code):
    assert read(200, f"data: {error('Try again later', **fields)}\n\n").code == code


def test_the_models_own_text_is_never_evidence():
    text = f"Insufficient balance.\n\nevent: error\n{event({'error': 'prompt is too long'})}"
    stream = event({"choices": [{"delta": {"content": text}}], "error": None})
    cut = Failure("STREAM_CLOSED", "the stream ended after: rate limit")
    for body in (stream * 3, stream[30:], text.partition("\n")[0]):
        assert read(200, body, dsh=cut) == cut
    assert refine(cut, None, "", (), NOW) == cut


@pytest.mark.parametrize(
    ("dsh", "status", "body"),
    [
        ("HTTP_404", 404, "Not Found"),
        ("PI_AI_ERROR", 418, ""),
        (OVERFLOW, 400, error("a wording that only dsh knows")),
        ("IMAGE_OFFLOAD_REQUIRED", 413, ""),
        ("ACCOUNT_QUOTA", 402, error("Insufficient balance")),
        ("ACCOUNT_TOKEN_INVALID", 401, ""),
    ],
)
def test_without_better_evidence_the_code_of_dsh_stands(dsh, status, body):
    assert read(status, body, dsh=Failure(dsh)).code == dsh


def test_with_no_response_the_message_and_status_are_the_evidence():
    def alone(*arguments):
        return refine(Failure(*arguments), None, "", (), NOW)

    assert alone("QUOTA", "429 quota of tokens per minute exceeded").code == "RATE_LIMIT"
    assert alone("PI_AI_ERROR", "no reason", 503).code == "SERVER"
    assert alone("AUTH", "denied, try again later").code == "AUTH"
    assert alone("RATE_LIMIT", "try again later", 429, 7).retry_after == 7


EMPTY_BUCKET = {"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-requests": "55s"}


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250.5", "retry-after": "1"}, 0.2505),
        ({"X-MS-Retry-After-Ms": "40"}, 0.04),
        ({"retry-after-ms": "soon", "retry-after": " 3 "}, 3),
        ({"retry-after": formatdate(NOW + 90, usegmt=True)}, 90),
        ({"retry-after": "Tuesday, 06-May-31 12:00:30 GMT"}, 30),
        ({"retry-after": "Tue May  6 12:00:30 2031"}, 30),
        ({"retry-after": formatdate(1e9 + 20), "date": formatdate(1e9)}, 20),
        ({"retry-after": formatdate(NOW - 5, usegmt=True)}, None),
        *(({"retry-after": bad}, None) for bad in ("-5", "0", "nan", "1e999", "9" * 30, "8640000")),
        (EMPTY_BUCKET | {"x-ratelimit-reset-tokens": "1.5s"}, 1.5),
        (EMPTY_BUCKET | {"x-ratelimit-reset-tokens": "9s", "retry-after": "2"}, 2),
        (EMPTY_BUCKET | {"x-ratelimit-reset-tokens": "6m0s"}, None),
        ({"x-ratelimit-remaining-tokens": "-1", "x-ratelimit-reset-tokens": "9s"}, None),
        ({"x-ratelimit-remaining": "0", "x-ratelimit-reset": f"{NOW + 8:.0f}000"}, 8),
        (
            {
                "anthropic-ratelimit-input-tokens-remaining": "0",
                "anthropic-ratelimit-input-tokens-reset": "2031-05-06T12:00:17Z",
            },
            17,
        ),
    ],
)
def test_a_wait_is_read_from_the_headers(headers, seconds):
    assert read(429, "", headers).retry_after == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        (error("Try again in 644ms."), 0.644),
        (error("Please try again in 1m0.3s"), 60.3),
        (error("Retry after 1 minute and 5 seconds"), 65),
        (error("Limit of 10 per 60s. Wait 4 seconds before retrying."), 4),
        (error("Try again in a minute"), 60),
        (error("Upstream sent Retry-After: 20"), 20),
        (error("请在 2 分钟后重试"), 120),
        (error("Retry after -5 seconds"), None),
        (error("Gave up after 900 seconds. Try again later."), None),
        (error(details=[{"retryDelay": "36s"}]), 36),
        (error("Usage limit reached", resets_in_seconds=5400), 5400),
        (error("Usage limit reached", resets_at=int(NOW) + 4000), 4000),
        (error("Weekly limit reached. Resets in 6hr 29min."), 23_340),
        (error("Monthly quota spent. It will reset at 2031-05-07 20:00:00 +0800 CST."), 86_400),
        (error("Monthly quota spent. It will reset at 2031-05-07 20:00:00"), None),
        (error("Daily quota spent. Retry in 21s."), None),
        (error("Tokens per day: Limit 900, Used 880, Requested 40. Try again in 7m"), 420),
        (error("Insufficient balance", retry_after=5), None),
    ],
)
def test_a_wait_in_the_body_is_read_where_it_can_be_believed(body, seconds):
    assert read(429, body).retry_after == pytest.approx(seconds)


def test_a_wait_that_cannot_help_overrides_the_one_from_dsh():
    body = error("TPM: Limit 8000, Requested 9000. Try again in 3s")
    failure = read(413, body, {"retry-after": "3"}, Failure("INVALID_REQUEST", retry_after=3))
    assert (failure.code, failure.oversized, failure.retry_after) == ("RATE_LIMIT", True, None)


@pytest.mark.parametrize(
    ("words", "numbers"),
    [
        ("TPM: Limit 7000, Used 6000, Requested 2000", (7000, 2000, "tokens", 60, False)),
        ("TPM: Limit 7000, Requested 7000", (7000, 7000, "tokens", 60, False)),
        ("Limit 7,000, Requested 7,001", (7000, 7001, "tokens", None, True)),
        ("每分钟 token 限制为 2000，本次请求需要 3500", (2000, 3500, "tokens", 60, True)),
        ("Request too large for your tokens per minute", (None, None, "tokens", 60, True)),
        ("TPM limit reached, current: 5100, limit: 5000", (5000, None, "tokens", 60, False)),
        ("Over the limit of 30k input tokens per minute", (30_000, None, "tokens", 60, False)),
        ("RPM: Limit 3, Used 3, Requested 4", (3, 4, "requests", 60, False)),
        ("请求数限制：2分钟内最多请求15次", (15, None, "requests", 120, False)),
        ("reached max concurrency: 4", (4, None, "concurrent", None, False)),
    ],
)
def test_the_numbers_of_a_rate_limit_are_read(words, numbers):
    got = read(429, error(words))
    assert got.code == "RATE_LIMIT"
    assert (got.limit, got.requested, got.unit, got.window, got.oversized) == numbers


def test_the_longest_of_googles_broken_quotas_decides():
    broken = [{"quotaId": f"RequestsPer{span}PerProject"} for span in ("Minute", "Day")]
    both = read(429, error("Quota exceeded", details=[{"violations": broken}]))
    one = read(429, error("Quota exceeded", details=[broken[0] | {"quotaValue": "15"}]))
    assert (both.code, both.window) == ("QUOTA", 86_400)
    assert (one.code, one.limit, one.unit, one.window) == ("RATE_LIMIT", 15, "requests", 60)


def test_an_empty_bucket_in_the_headers_gives_the_limit():
    failure = read(429, "", EMPTY_BUCKET | {"x-ratelimit-limit-tokens": "20000"})
    assert (failure.limit, failure.unit) == (20_000, "tokens")


@pytest.mark.parametrize(
    ("body", "limit", "requested"),
    [
        (error("prompt is too long: 9100 tokens > 9000 maximum"), 9000, 9100),
        (error("Maximum context length is 9000. You requested 9500 (7000 + 2500)"), 9000, 9500),
        (error("input and max_tokens exceed context limit: 8000 + 4000 > 9000"), 9000, 12_000),
        (
            error("max_tokens is too large: 3000. Maximum context length is 9000, input 7000"),
            9000,
            10_000,
        ),
        (error("The input token count (9100) exceeds the maximum allowed (9000)"), 9000, 9100),
        (error("Range of input length should be [1, 9000] (request id: 77777)"), 9000, None),
        (
            error("too big", type="exceed_context_size_error", n_ctx=900, n_prompt_tokens=950),
            900,
            950,
        ),
        (error("context window exceeds limit (2013)"), None, None),
        (error("Request body too large: the maximum is 1048576 bytes"), None, None),
    ],
)
def test_an_overflow_gives_the_window_and_the_size_with_its_reservation(body, limit, requested):
    failure = read(400, body)
    assert (failure.code, failure.limit, failure.requested) == (OVERFLOW, limit, requested)
    assert not failure.oversized
