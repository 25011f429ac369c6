"""Puts the code, the limit and the wait together into the refined failure."""

import re
from collections.abc import Mapping, Sequence

from attrs import evolve

from dsh_hooks import OVERFLOW, Failure, Response, bilingual, printable
from dsh_hooks.builtin.classifier.numbers import (
    StatedLimit,
    context_limit,
    header_limit,
    rate_limit,
)
from dsh_hooks.builtin.classifier.report import Report, read_error, read_stream
from dsh_hooks.builtin.classifier.settings import UserRule
from dsh_hooks.builtin.classifier.transport import connection_message
from dsh_hooks.builtin.classifier.verdict import Verdict, judge
from dsh_hooks.builtin.classifier.waits import Wait, bucket_reset, stated_waits
from dsh_hooks.model.durations import LONGEST_WAIT, MINUTE

MAX_HEADER = 200
_OUTPUT_ONLY = re.compile(r"\A(?!.*input).*(?:(?:output|completion)[ _]tokens|otpm)", re.IGNORECASE)
_SHOULD_RETRY = {"true": True, "false": False}
# Only the end of a long body is kept.
_PAGE = re.compile(r"\A\W{0,9}<(?:!doctype|html|head|body)|</html>\s{0,9}\Z", re.IGNORECASE)
# The harness knows more about these than the response shows, and some start its own recoveries.
_HARNESS_CODES = re.compile(
    r"ABORTED\w*|ACCOUNT_\w+|IMAGE_OFFLOAD_REQUIRED|\w+_CREDENTIAL|NO_ADAPTER|UNKNOWN_MODEL"
    r"|UNSUPPORTED_\w+|INVALID_(?!REQUEST|RESPONSE)\w+"
)
# With no response, the message of these is the harness's own, and may quote the model.
_STREAM_CODES = {"TRANSPORT", "TIMEOUT", "STREAM_CLOSED", "MALFORMED_RESPONSE", "EMPTY_RESPONSE"}
# Where the status is lost, these keep loose words from overruling the harness.
_CODE_AS_TYPE = {"AUTH": ["authentication_error"], "RATE_LIMIT": ["rate_limit_error"]}
_NO_WAIT_HELPS = {OVERFLOW, "AUTH", "INVALID_REQUEST"}
_TOO_LARGE = re.compile(
    r"request (?:is )?too large|(?:single|one) request.{0,40}exceed|单次请求.{0,20}超",
    re.IGNORECASE,
)


def refine(
    failure: Failure,
    response: Response | None,
    provider: str,
    rules: Sequence[UserRule],
    now: float,
) -> Failure:
    status = response.status if response else failure.status or 0
    given = response.headers if response else {}
    headers = {name.lower(): value[:MAX_HEADER].strip() for name, value in given.items()}
    failure = evolve(
        failure, should_retry=_SHOULD_RETRY.get(headers.get("x-should-retry", "").lower())
    )
    if failure.system_error and status < 300:
        failure = evolve(failure, message=connection_message(failure))
    if response and (misdirected := _not_a_provider(response, headers)):
        code = "WEB_PAGE" if status < 300 else f"HTTP_{status}"
        failure = evolve(failure, evidence=(*failure.evidence, misdirected))
        return evolve(failure, code=code, message=misdirected, status=status, billed=False)
    report = _report(failure, response)
    verdict = _by_users_rule(rules, failure, report or Report([failure.message]), status, provider)
    if report is None and verdict is None:
        return failure
    report = report or Report()
    report.is_challenge |= headers.get("cf-mitigated") == "challenge"
    waits = stated_waits(headers, report, now)
    if response is None and 0 < (failure.retry_after or 0) <= LONGEST_WAIT:
        waits.insert(0, Wait(failure.retry_after or 0, "the harness"))
    limit = rate_limit(report)
    verdict = verdict or _overruling(failure, judge(report, status, limit, waits))
    code, evidence = (verdict.code, [verdict.evidence]) if verdict else (failure.code, [])

    if code == OVERFLOW:
        limit = context_limit(report)
    elif code not in ("RATE_LIMIT", "QUOTA"):
        limit = StatedLimit()
    elif code == "RATE_LIMIT":
        limit = _completed(limit, header_limit(headers))
    # What is left of a balance can be less than a request, and is no limit on its size.
    over_time = code == "RATE_LIMIT" or limit.window is not None
    oversized = over_time and _is_oversized(limit, report)
    if limit.limit is not None:
        evidence.insert(0 if oversized else len(evidence), _describe(limit))
    wait = None
    if not oversized and code not in _NO_WAIT_HELPS:
        wait = _believed(code, limit, waits, bucket_reset(headers, report, now))
    if wait:
        evidence.append(f"a wait of {wait.seconds:g} s, from {wait.source}")
    elif waits:
        evidence.append(f"the wait from {waits[0].source} would not help, and is ignored")
    return evolve(
        failure,
        code=code,
        message=_message(failure, report),
        status=status if status >= 300 else failure.status,
        retry_after=wait.seconds if wait else None,
        limit=limit.limit,
        requested=limit.requested,
        used=limit.used,
        # A limit on output says nothing of how much input may be sent.
        unit=None if over_time and _OUTPUT_ONLY.search(report.text) else limit.unit,
        window=limit.window,
        oversized=oversized,
        evidence=(*failure.evidence, *map(printable, evidence)),
    )


def _not_a_provider(response: Response, headers: Mapping[str, str]) -> str | None:
    """What came in place of a model's answer, if it was a redirect or a page."""
    if 300 <= response.status < 400:
        target = printable(headers.get("location", "?"))
        return bilingual("the address redirects to {to}", "该地址被重定向到 {to}", to=target)
    if response.status < 300 and _PAGE.search(response.body) and "\ndata:" not in response.body:
        return bilingual("a web page came, not a model's answer", "收到的是网页，而不是模型的回答")
    return None


def _report(failure: Failure, response: Response | None) -> Report | None:
    if response is None:
        silent = failure.code in _STREAM_CODES and failure.status is None
        if silent:
            return None
        report = read_error(failure.message)
        report.codes += _CODE_AS_TYPE.get(failure.code, [])
        return report
    if response.status < 300:
        return read_stream(response.body)
    report = read_error(response.body)
    return read_error(failure.message) if report == Report() else report


def _by_users_rule(
    rules: Sequence[UserRule], failure: Failure, report: Report, status: int, provider: str
) -> Verdict | None:
    if not rules or failure.code.startswith("ABORTED"):
        return None
    codes = {code.casefold() for code in (*report.codes, failure.code)}
    text = _spaced(" ".join([report.text, *report.codes, *report.fields.values()]))
    for number, rule in enumerate(rules, 1):
        if (
            rule.status in (None, status)
            and _spaced(rule.provider) in ("", _spaced(provider))
            and _spaced(rule.code) in ("", *codes)
            and _spaced(rule.text) in text
        ):
            return Verdict(rule.read_as, f"your rule {number}")
    return None


def _spaced(text: str | None) -> str:
    return " ".join((text or "").casefold().split())


def _overruling(failure: Failure, verdict: Verdict | None) -> Verdict | None:
    """The verdict, unless the harness's code is the better informed."""
    if verdict is None or _HARNESS_CODES.fullmatch(failure.code):
        return None
    return None if (failure.code, verdict.code) == (OVERFLOW, "INVALID_REQUEST") else verdict


def _completed(limit: StatedLimit, from_headers: StatedLimit) -> StatedLimit:
    if limit.limit is None and from_headers.limit and limit.unit in (None, from_headers.unit):
        return evolve(limit, limit=from_headers.limit, unit=from_headers.unit)
    return limit


def _is_oversized(limit: StatedLimit, report: Report) -> bool:
    if limit.limit is not None and limit.requested is not None:
        return limit.never_fits
    return limit.unit == "tokens" and _TOO_LARGE.search(report.text) is not None


def _describe(limit: StatedLimit) -> str:
    named: Mapping[str, int | None] = {
        "limit": limit.limit,
        "used": limit.used,
        "requested": limit.requested,
    }
    numbers = ", ".join(f"{name} {value}" for name, value in named.items() if value is not None)
    return f"numbers: {numbers}" + (", so it can never fit" if limit.never_fits else "")


def _believed(
    code: str, limit: StatedLimit, waits: Sequence[Wait], full: Wait | None
) -> Wait | None:
    if code == "QUOTA":
        if limit.limit == 0:
            return None
        # Seconds mend neither an empty account nor a day's quota, unless that refills steadily.
        steady = limit.used is not None
        real = (wait for wait in waits if steady or wait.is_reset or wait.seconds > MINUTE)
        return next(real, full if limit.window and full and full.seconds > MINUTE else None)
    if waits:
        return waits[0]
    # A request passes long before its bucket is full, so a distant reset would waste time.
    return full if code == "RATE_LIMIT" and full and full.seconds <= MINUTE else None


def _message(failure: Failure, report: Report) -> str:
    words = printable(report.sentences[0]) if report.sentences else ""
    if not words or words[:30] in " ".join(failure.message[:8000].split()):
        return failure.message
    return f"{failure.message[:1000]}: {words}" if failure.message else words
