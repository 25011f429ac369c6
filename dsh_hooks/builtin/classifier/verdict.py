"""Which code the evidence supports, taking the strongest kind of evidence first."""

import re
from collections.abc import Iterator, Sequence

from attrs import frozen

from dsh_hooks.builtin.classifier import rules
from dsh_hooks.builtin.classifier.numbers import StatedLimit
from dsh_hooks.builtin.classifier.report import Report, folded
from dsh_hooks.builtin.classifier.rules import STATUSES, TYPES
from dsh_hooks.builtin.classifier.waits import Wait
from dsh_hooks.model.durations import DAY, HOUR, MINUTE

_GAP = r"(?:[^\n.。]|\.(?=\S)){0,40}?"
# A relay's HTTP client says these of its own request, and not of a model's context or a size.
_CLIENT_WORDS = re.compile(r"context (?=deadline|cancel)|retries exceeded")
_UPSTREAM_400 = re.compile(
    r"\b(?:http|status|code)\W{1,4}400\b.{0,300}invalid", re.IGNORECASE | re.DOTALL
)


@frozen
class Verdict:
    code: str
    evidence: str


class _Table:
    def __init__(self, rows: Sequence[tuple[str, str]]) -> None:
        self._rows = [(code, re.compile(words.replace(" ~ ", _GAP), re.S)) for code, words in rows]

    def in_text(self, text: str, kind: str = "wording") -> Iterator[Verdict]:
        for code, pattern in self._rows:
            if found := pattern.search(text):
                yield Verdict(code, f'{kind}: "{found[0][-120:]}"')

    def in_codes(self, codes: Sequence[str]) -> Iterator[Verdict]:
        by_name = {folded(given): given for given in codes}
        for code, pattern in self._rows:
            for name in filter(pattern.fullmatch, by_name):
                yield Verdict(code, f"the provider's code: {by_name[name]}")


_WRONG_KEY = _Table(rules.WRONG_KEY)
_INPUT_SIZE = _Table(rules.INPUT_SIZE)
_TOKEN_COUNTS = _Table(rules.TOKEN_COUNTS)
_PLAIN_WORDS = _Table(rules.PLAIN_WORDS)
_CODES = _Table(rules.CODES)
_VAGUE_CODES = _Table(rules.VAGUE_CODES)
_THROTTLE_WORDS = _Table(rules.THROTTLE_WORDS)
_VAGUE_WORDS = _Table(rules.VAGUE_WORDS)
_WORDS = _Table(rules.WORDS)


def judge(report: Report, status: int, limit: StatedLimit, waits: Sequence[Wait]) -> Verdict | None:
    """The first verdict that the status does not rule out."""
    status, source = (status, f"the status: {status}") if status >= 300 else _implied(report)
    # A pool that has tried every account may pass on what they all said, under a status of its own.
    if status == 429 and _UPSTREAM_400.search(report.text):
        status, source = 400, "the upstream's status: 400"
    for verdict in _verdicts(report, status, limit, waits):
        if _is_credible(verdict.code, status):
            return verdict
    if status == 404 and report.is_json:  # An API answered, so this is no page of a web server.
        return Verdict("INVALID_REQUEST", source)
    return Verdict(STATUSES[status], source) if status in STATUSES else None


def _implied(report: Report) -> tuple[int, str]:
    """The status that an error within a stream stands for."""
    numbers = ((int(code), code) for code in report.codes if re.fullmatch(r"[45]\d\d", code))
    types = (
        (status, code)
        for pattern, status in TYPES.items()
        for code in report.codes
        if re.fullmatch(pattern, folded(code))
    )
    status, code = next(numbers, None) or next(types, (0, ""))
    return status, f"the provider's code: {code}"


def _is_credible(code: str, status: int) -> bool:
    if status == 401:  # Some relays turn an empty key off, but a wrong key must never be retried.
        return code in ("AUTH", "QUOTA")
    if status == 403:
        return code not in ("SERVER", "TIMEOUT")
    if status == 429:
        return code not in ("AUTH", "INVALID_REQUEST", "SERVER")
    # A relay's next upstream may well accept the key and the request.
    return status < 500 or code not in ("AUTH", "INVALID_REQUEST")


def _verdicts(
    report: Report, status: int, limit: StatedLimit, waits: Sequence[Wait]
) -> Iterator[Verdict]:
    text = _CLIENT_WORDS.sub("", report.text.lower())
    if status in (401, 403):
        yield from _WRONG_KEY.in_text(text)
    yield from _by_limit(text, limit, waits)
    # A plan's window is near its reset now and then, so only the briefest reset means a throttle.
    brief = [wait for wait in waits if wait.seconds <= (MINUTE if wait.is_reset else HOUR)]
    promised = [wait for wait in brief if wait.in_body]
    throttles = list(_THROTTLE_WORDS.in_text(text))
    # Throttles advise a shorter prompt too, and a needless migration costs a session its context.
    passes = bool(throttles or promised)
    if not (passes and status == 429):
        yield from _INPUT_SIZE.in_text(text, "the input's size")
    yield from _PLAIN_WORDS.in_text(text)
    yield from _CODES.in_codes(report.codes)
    if not (passes or status in (402, 403, 429) or "quota" in text):
        yield from _TOKEN_COUNTS.in_text(text, "the input's size")
    for verdict in _VAGUE_CODES.in_codes(report.codes):
        yield _unless_brief(verdict, promised)
    if report.is_challenge and status in (403, 503):
        yield Verdict("TRANSPORT", "a browser check stopped the request before the provider")
    yield from throttles
    for verdict in _VAGUE_WORDS.in_text(text):
        yield _unless_brief(verdict, brief)
    yield from _WRONG_KEY.in_text(text)
    # Loose words say less than any other status does.
    if STATUSES.get(status) in (None, "SERVER", "INVALID_REQUEST", "AUTH"):
        yield from _WORDS.in_text(text)


def _by_limit(text: str, limit: StatedLimit, waits: Sequence[Wait]) -> Iterator[Verdict]:
    if limit.limit == 0 and (limit.phrase or "quota" in text):
        yield Verdict("QUOTA", "the limit is 0, so no request can pass")
    if limit.phrase:
        code = "QUOTA" if (limit.window or 0) > HOUR else "RATE_LIMIT"
        yield Verdict(code, f'the kind of limit: "{limit.phrase.strip()}"')
    if any(wait.seconds > (HOUR if wait.is_reset else DAY) for wait in waits):
        yield Verdict("QUOTA", "the limit resets only after hours")


def _unless_brief(verdict: Verdict, waits: Sequence[Wait]) -> Verdict:
    if not waits:
        return verdict
    return Verdict("RATE_LIMIT", f"{verdict.evidence}, but with a short wait, so it is a throttle")
