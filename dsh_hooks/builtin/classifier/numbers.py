"""The limit that an error names: its size, what it counts, over what time, and the excess."""

import re
from collections.abc import Mapping
from typing import Literal

from attrs import frozen

from dsh_hooks import read_rate_headers
from dsh_hooks.builtin.classifier.report import Report
from dsh_hooks.model.durations import DAY, HOUR, UNIT, duration

type Unit = Literal["tokens", "requests", "concurrent"]

_N = r"(?<![\d.a-z_])(\d{1,3}(?:,\d{3}){1,3}|\d{1,12}(?:\.\d{1,6})?)([km](?![a-z]))?(?!\d)"
_IS = r"(?: tokens)?(?: is| of| was|为|是)?[ :=：(\"']{0,4}"
_SPAN = rf"\d{{1,6}}[ -]?{UNIT}"
_SCALES = {"k": 1000, "m": 1_000_000}
_FEWEST_TOKENS = 256
"""A smaller number in an error is an index, a count of messages or the like."""

# Ids, status codes and offers of a better plan hold numbers and windows that were not hit.
_NOISE = re.compile(
    r"https?://\S+|(?:request|trace)[ _-]?id\W{0,4}[\w-]+|(?:code|status)\W{1,4}\d{3}\b"
    r"|\((?!1024|2048)[12]0\d\d\)$|(?:upgrade|unlock|subscribe|升级)[^.。\n]*|\bby \d+ tokens"
)
_LIMITED = re.compile(
    r"limit(?!ed\b)|limited to|rate.limited|quota|exceed|exhaust|reached|too (?:many|large|high)"
    r"|throttl|allowance|used (?:up|all)|budget|\bcap\b|\bmax"
    r"|限|额度|配额|超|用[完尽]|耗尽|最多|过[多高]"
)
_WINDOW = re.compile(
    r"(?:(?<![a-z])per[ _-]?|\b(?:every|each|this|current|for the|(?:tokens|requests) an?) |每 ?"
    r"|(?:\d|tokens?|requests?|calls?|reqs?|次) ?/ ?)"
    rf"(?P<per>{_SPAN}|(?![smhd]\b){UNIT}|s\b)"
    r"|(?<![a-z])(?:[io]?t|r|q)p(?P<letter>[smhd])(?![a-z\d])"
    rf"|(?:limit reached for|(?:requests|tokens) (?:with)?in|last|past|rolling) (?P<over>{_SPAN})"
    rf"|(?<![\d.])(?P<before>{_SPAN})"
    r"(?: (?:rolling |usage |token |request |rate )*(?:window|quota|limit|usage)"
    r"|内(?!重试|再试)| ?的?(?:使用|用量)?(?:上限|限额|额度))"
    r"|(?P<word>hourly|daily|weekly|monthly|today's|for today|tomorrow"
    r"|billing (?:cycle|period)|[今当单本]日|[今明]天|日(?:调用|限额|额度|配额)|本周|[本当]月|月度)"
)
_WORDS = {r"hour": HOUR, r"week|周": 7 * DAY, r"month|billing|月": 30 * DAY, r"": DAY}
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?:Per|By)(Second|Minute|Hour|Day|Week|Month)")
_CONCURRENT = re.compile(r"concurren\w+|simultaneous|(?:max|many)[ _]parallel|in[-_ ]flight|并发")
_TOKENS = re.compile(r"token(?!-limit)|(?<![a-z])[io]?tp[smhd](?![a-z])")
_REQUESTS = re.compile(
    r"(?:requests?|calls?|req)[ _-]?(?:per|/|every|limit|rate|in \d)|type: requests"
    r"|(?<![a-z])[rq]p[smhd](?![a-z])|\d (?:requests|calls|queries)|_requests\b|\d ?次"
)
_RATE_LIMIT = re.compile(
    rf"(?<!remaining )(?<!available )(?<!剩余)(?<!actual/)"
    rf"(?:limit|限制|上限|限额|\b[rt]pm|concurrency|quota){_IS}{_N}(?![.,]\d| ?{UNIT})"
    rf"|(?:actual/limit\): \d+/|最多[^\d，。]{{0,6}}){_N}"
    rf"|{_N} ?(?:(?:input|output|prompt|api) )?"
    r"(?:(?:tokens?|requests?|calls?) ?(?:per|/|every)|[rt]pm\b|次|concurrent)"
)
_REQUESTED = re.compile(
    r"(?:requested|request (?:needs|requires|has|size|of|uses|contains)|request's|estimated"
    rf"|(?:本次|当前)请求(?:需要|消耗)?){_IS}{_N}(?![.,]\d| ?(?:次|requests))"
)
_USED = re.compile(rf"(?:used|current(?: usage)?|已使?用){_IS}{_N}")
_CONTEXT_LIMITS = [
    re.compile(pattern)
    for pattern in (
        rf"\d(?: tokens)? ?> ?{_N}(?! ?-)",
        rf"\[\d, ?{_N}\]",
        rf"(?:context|ctx|model)[ _](?:length|window|size|limit|len)\b[^\d\n.,]{{0,24}}{_N}",
        rf"{_N}[ -](?:tokens? )?(?:maximum|limit|context)",
        r"(?:maximum|\bmax\b|limit|allowed|at most|less than|up to|<=|最大|上限|限制|最多)"
        rf"[^\d\n.,，。]{{0,40}}{_N}",
        rf"(?:exceeds?|longer than|超过|超出)[^\d\n.,，。]{{0,24}}{_N}",
    )
]
_ANY_NUMBER = re.compile(rf"(?<![-/#]){_N}(?![a-z_-])")
_NOT_TOKENS = re.compile(r"bytes|\d ?[kmg]i?b\b|characters|字[符节]")


@frozen
class StatedLimit:
    limit: int | None = None
    requested: int | None = None
    used: int | None = None
    unit: Unit | None = None
    window: float | None = None
    phrase: str = ""
    """The words that name the window, or a limit on concurrent requests."""

    @property
    def never_fits(self) -> bool:
        return self.unit == "tokens" and 0 < (self.limit or 0) < (self.requested or 0)


def rate_limit(report: Report) -> StatedLimit:
    """What the error says of a limit over time, or on concurrent requests."""
    # Google names each quota that was broken, and the longest one decides when requests pass again.
    quotas = [_plain(code) for code in report.codes if _CAMEL_CASE.search(code)]
    quotas.sort(key=lambda quota: _window(quota)[0] or 0, reverse=True)
    text = "\n".join([*quotas[:1], _plain(report.text)])
    if not (quotas or _LIMITED.search(text)):
        return StatedLimit()
    window, phrase = _window(text)
    concurrent = None if window else _CONCURRENT.search(text)
    limit = _size(report, _RATE_LIMIT, text, "quotavalue", "limit")
    if len(quotas) > 1 and limit:  # It is not clear which of them the number belongs to.
        limit = None
    requested = _size(report, _REQUESTED, text, "requested", "requestedtokens")
    used = _size(report, _USED, text, "used")
    if concurrent:
        return StatedLimit(limit, requested, used, "concurrent", None, concurrent[0])
    return StatedLimit(limit, requested, used, _unit(text, requested), window, phrase)


def header_limit(headers: Mapping[str, str]) -> StatedLimit:
    """The size of the one bucket that the rate-limit headers show as empty."""
    empty = [bucket for bucket in read_rate_headers(headers, now=0) if bucket.remaining == 0]
    if len(empty) != 1:
        return StatedLimit()
    return StatedLimit(empty[0].limit, unit=empty[0].unit)


def context_limit(report: Report) -> StatedLimit:
    """The window that a request overflowed, and the request's size with its output reservation."""
    if limit := _field(report, "nctx"):
        return StatedLimit(limit, _field(report, "nprompttokens"), unit="tokens")
    text = _plain(report.text)
    sizes = (_value(found) for pattern in _CONTEXT_LIMITS for found in pattern.finditer(text))
    limit = next((size for size in sizes if size >= _FEWEST_TOKENS), None)
    if limit is None or (_NOT_TOKENS.search(text) and "token" not in text):
        return StatedLimit()
    # Providers give the total, its parts or both, in any wording.
    *parts, requested = sorted({0, *map(_value, _ANY_NUMBER.finditer(text))} - {limit})
    is_total = "total" in text or any(requested == sum(parts[-last:]) for last in (2, 3))
    if parts and parts[-1] >= _FEWEST_TOKENS and not (is_total and requested > limit):
        requested += parts[-1]
    return StatedLimit(limit, requested if requested > limit else None, unit="tokens")


def _plain(text: str) -> str:
    return _NOISE.sub(" ", _CAMEL_CASE.sub(r" per \1 ", text).lower())


def _window(text: str) -> tuple[float | None, str]:
    found = _WINDOW.search(text)
    if found is None:
        return None, ""
    if word := found["word"]:
        return next(size for words, size in _WORDS.items() if re.search(words, word)), word
    span = found["per"] or found["letter"] or found["over"] or found["before"]
    return duration(span if span[0].isdigit() else f"1{span}") or None, found[0]


def _unit(text: str, requested: int | None) -> Unit | None:
    if requests := _REQUESTS.search(text):
        return "tokens" if _TOKENS.search(text, 0, requests.start()) else "requests"
    return "tokens" if _TOKENS.search(text) or (requested or 0) >= _FEWEST_TOKENS else None


def _size(report: Report, pattern: re.Pattern[str], text: str, *names: str) -> int | None:
    sizes = (_first(pattern, text), *(_field(report, name) for name in names))
    return next((size for size in sizes if size is not None), None)


def _field(report: Report, name: str) -> int | None:
    return _first(_ANY_NUMBER, report.fields.get(name, ""))


def _first(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return _value(found) if found else None


def _value(found: re.Match[str]) -> int:
    digits, *suffix = filter(None, found.groups())
    return int(float(digits.replace(",", "")) * (_SCALES[suffix[0]] if suffix else 1))
