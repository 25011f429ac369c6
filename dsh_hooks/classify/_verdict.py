"""Which code the evidence supports, taking the strongest kind of evidence first."""

import re
from collections.abc import Iterator, Sequence

from attrs import frozen

from dsh_hooks.classify import _rules
from dsh_hooks.classify._numbers import Limit
from dsh_hooks.classify._report import Report
from dsh_hooks.classify._rules import STATUSES
from dsh_hooks.classify._waits import HOUR, Wait

_GAP = r"(?:[^\n.。]|\.(?=\S)){0,40}?"
_SEPARATORS = re.compile(r"[_\W]")


@frozen
class Verdict:
    code: str
    evidence: str


class _Table:
    def __init__(self, rows: Sequence[tuple[str, str]]) -> None:
        self._rows = [(code, re.compile(pattern.replace(" ~ ", _GAP))) for code, pattern in rows]

    def in_text(self, text: str, kind: str) -> Iterator[Verdict]:
        for code, pattern in self._rows:
            if found := pattern.search(text):
                yield Verdict(code, f'{kind}: "{found[0]}"')

    def in_codes(self, codes: Sequence[str]) -> Iterator[Verdict]:
        folded = {_SEPARATORS.sub("", given).lower(): given for given in codes}
        for code, pattern in self._rows:
            for name in filter(pattern.fullmatch, folded):
                yield Verdict(code, f"the provider's code: {folded[name]}")


_INPUT_SIZE, _PLAIN_WORDS = _Table(_rules.INPUT_SIZE), _Table(_rules.PLAIN_WORDS)
_VAGUE_CODES, _CODES = _Table(_rules.VAGUE_CODES), _Table(_rules.CODES)
_VAGUE_WORDS, _WORDS = _Table(_rules.VAGUE_WORDS), _Table(_rules.WORDS)
_TYPES = _Table(_rules.TYPES)


def judge(report: Report, status: int, limit: Limit, waits: Sequence[Wait]) -> Verdict | None:
    """The first verdict that the status does not rule out."""
    verdicts = _verdicts(report, status, limit, waits)
    return next((verdict for verdict in verdicts if _is_credible(verdict.code, status)), None)


def _is_credible(code: str, status: int) -> bool:
    if status == 401:  # Some relays turn an empty key off, but a wrong key must never be retried.
        return code in ("AUTH", "QUOTA")
    if status == 429 or status >= 500:  # A relay's next upstream may well accept the request.
        return code not in ("AUTH", "INVALID_REQUEST")
    return True


def _verdicts(
    report: Report, status: int, limit: Limit, waits: Sequence[Wait]
) -> Iterator[Verdict]:
    text = report.text.lower()
    if limit.limit == 0 and limit.phrase:
        yield Verdict("QUOTA", "numbers: the limit is 0, so no request can pass")
    if limit.phrase:
        code = "QUOTA" if (limit.window or 0) > HOUR else "RATE_LIMIT"
        yield Verdict(code, f'the kind of limit: "{limit.phrase.strip()}"')
    yield from _INPUT_SIZE.in_text(text, "the input's size")
    yield from _PLAIN_WORDS.in_text(text, "wording")
    short = [wait for wait in waits if wait.seconds < HOUR and not wait.is_reset]
    yield from (
        verdict
        for verdict in _CODES.in_codes(report.codes)
        if verdict.code != "SERVER" or status != 429
    )
    for verdict in _VAGUE_CODES.in_codes(report.codes):
        yield _unless_brief(verdict, [wait for wait in short if wait.in_body])
    if "RESOURCE_EXHAUSTED" in report.codes:
        yield from _TYPES.in_codes(["RESOURCE_EXHAUSTED"])
    for verdict in _VAGUE_WORDS.in_text(text, "wording"):
        yield _unless_brief(verdict, short)
    # Loose words say less than these statuses do.
    if status not in (402, 413, 429):
        yield from _WORDS.in_text(text, "wording")
    if status in STATUSES:
        yield Verdict(STATUSES[status], f"the status: {status}")
    elif status < 300:
        for code in report.codes:
            if len(code) == 3 and code.isascii() and code.isdigit() and int(code) in STATUSES:
                yield Verdict(STATUSES[int(code)], f"the provider's code: {code}")
        yield from _TYPES.in_codes(report.codes)


def _unless_brief(verdict: Verdict, waits: Sequence[Wait]) -> Verdict:
    if not waits:
        return verdict
    return Verdict("RATE_LIMIT", f"{verdict.evidence}, but with a short wait, so it is a throttle")
