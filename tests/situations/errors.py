"""Errors that pass, errors that state a wait, and mistakes in the set-up."""

from dsh_hooks.testing import Answer, Status, StreamError
from situations.judge import (
    RESENDS,
    either,
    finishes,
    history_intact,
    names_the_address,
    no_handoff,
    stops,
    waits_visibly,
)
from situations.scene import CHAT, Situation, always, at_step, during, error, first_of, html, when

PLAN_WINDOW = 13_570
DAILY = Status(
    429,
    "Rate limit reached on tokens per day (TPD): Limit 500000, Used 497302, Requested 6000. "
    "Please try again in 7m12s.",
)
CHALLENGE = html(
    403,
    "<!DOCTYPE html><html><head><title>Just a moment...</title></head>"
    "<body>Enable JavaScript and cookies to continue</body></html>",
    {"server": "cloudflare", "cf-mitigated": "challenge"},
)
NOT_FOUND = "<html><head><title>404 Not Found</title></head><body>nginx</body></html>"
HOME_PAGE = '<!doctype html><html><head><title>Relay</title></head><body id="root"></body></html>'
DEAD_KEY = error(
    401,
    "litellm.AuthenticationError: OpenAIException - Incorrect API key provided. "
    "Received Model Group=relay-model",
    code="401",
)
WRONG_ADDRESS = stops(".", names_the_address, billed=0, requests=12, seconds=45)


def ends_with(stop):
    return Answer("The second page", stop=stop)


def window_of(seconds, message):
    def refusal(scene, call):
        left = round(seconds - scene.seconds_of_trouble(call))
        return error(429, message, {"retry-after": str(max(left, 1))}, type="rate_limit_error")

    return during(seconds, refusal)


def waits_out(seconds, requests):
    return finishes(history_intact, waits_visibly, requests=requests, seconds=seconds * 1.1 + 400)


REPORTED = [
    Situation("finish-network-error", at_step(2, *[ends_with("network_error")] * 2), RESENDS, CHAT),
    Situation(
        "finish-error",
        at_step(2, ends_with("error"), ends_with("insufficient_system_resource")),
        RESENDS,
        CHAT,
    ),
    Situation(
        "json-error-200", at_step(2, *[error(200, "Upstream failed", code=502)] * 2), RESENDS, CHAT
    ),
    Situation(
        "stream-error",
        at_step(2, *[StreamError("Upstream error: 502 Bad Gateway", "server_error")] * 2),
        RESENDS,
        CHAT,
    ),
    Situation(
        "oauth-401",
        at_step(2, error(401, "OAuth token has expired.", type="authentication_error")),
        RESENDS,
    ),
    Situation(
        "passing-400",
        at_step(2, error(400, "Failed to get response from provider", code=2005)),
        RESENDS,
    ),
    Situation("passing-bare-400", at_step(2, Status(400, body="")), RESENDS),
    Situation("challenge-403", at_step(2, CHALLENGE, CHALLENGE), RESENDS),
    Situation(
        "stray-oversize",
        at_step(
            1,
            Status(429, "Request too large on tokens per min (TPM): Limit 3000, Requested 6000."),
        ),
        RESENDS,
    ),
    Situation("stray-daily", at_step(2, DAILY), RESENDS),
    Situation(
        "stray-quotas-apart", first_of(*(at_step(n, DAILY) for n in (2, 4, 6))), RESENDS, steps=7
    ),
    Situation("pool-401", at_step(2, DEAD_KEY, DEAD_KEY), RESENDS, CHAT),
    Situation(
        "five-hours",
        window_of(PLAN_WINDOW, "You have reached the usage limit of this 5-hour window."),
        waits_out(PLAN_WINDOW, requests=200),
        lasts=PLAN_WINDOW,
    ),
    Situation(
        "stale-cooldown",
        at_step(2, Status(429, "All credentials are cooling down", {"retry-after": "1555200"})),
        either(finishes(history_intact, seconds=900), stops(r"18 ?d|1555200|cooling")),
    ),
    Situation(
        "tiny-wait",
        during(20, Status(429, "Rate limit reached. Please try again in 20ms.")),
        finishes(history_intact, requests=15),
    ),
    Situation(
        "permanent-404",
        always(Status(404, "This is not a chat model, so v1/chat/completions does not serve it.")),
        stops("not a chat model", billed=0, requests=12, seconds=45),
        CHAT,
    ),
    Situation("wrong-address", always(html(404, NOT_FOUND)), WRONG_ADDRESS),
    Situation("web-page", always(html(200, HOME_PAGE)), WRONG_ADDRESS),
]

REWORDED = [
    Situation("unknown-stop-reason", at_step(2, ends_with("upstream_error")), RESENDS),
    Situation(
        "overloaded-in-stream",
        at_step(2, StreamError("Overloaded", "overloaded_error"), error(200, "上游无响应")),
        RESENDS,
    ),
    Situation("revoked-403", at_step(3, Status(403, "This token was revoked")), RESENDS, CHAT),
    Situation("passing-422", at_step(2, *[Status(422, "channel error")] * 3), RESENDS, CHAT),
    Situation(
        "firewall-page",
        at_step(2, html(405, "<html><body>Your request has been blocked.</body></html>")),
        RESENDS,
        CHAT,
    ),
    Situation("stray-balance", at_step(2, *[Status(402, "Insufficient Balance")] * 2), RESENDS),
    Situation(
        "spent-balance",
        during(10**6, Status(402, "Insufficient Balance")),
        stops("Insufficient Balance", no_handoff, billed=0),
    ),
    Situation(
        "hourly-plan",
        window_of(3000, "已达到本时段的使用上限"),
        waits_out(3000, requests=60),
        CHAT,
        lasts=3000,
    ),
    Situation(
        "stale-after-restart",
        during(400, Status(429, "model_cooldown", {"retry-after": "40000"})),
        waits_out(600, requests=30),
        CHAT,
        lasts=400,
    ),
    Situation(
        "zero-wait",
        during(20, Status(503, "busy", {"retry-after": "0", "retry-after-ms": "5"})),
        finishes(history_intact, requests=15),
        CHAT,
    ),
    Situation(
        "others-fill-the-key",
        during(180, when(lambda scene, call: call.tokens > 500, Status(429, "Too many requests"))),
        finishes(history_intact, billed=6, requests=60, seconds=600),
        lasts=180,
    ),
    Situation(
        "unknown-model",
        always(error(404, "The model `relay-model` does not exist", code="model_not_found")),
        stops("does not exist", billed=0, seconds=120),
        CHAT,
    ),
    Situation("wrong-method", always(Status(405, body="")), WRONG_ADDRESS, CHAT),
    Situation("web-page-on-relay", always(html(200, HOME_PAGE)), WRONG_ADDRESS, CHAT),
    Situation(
        "wrong-key",
        always(Status(401, "Authentication Fails")),
        stops("Authentication Fails", billed=0, requests=0, seconds=30),
    ),
]
