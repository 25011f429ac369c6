"""The limit that an error names: its size, what it counts, over what time, and the excess."""

import re
from collections.abc import Mapping
from typing import Literal, TypeAlias

from attrs import frozen

from dsh_hooks.classify._report import Report
from dsh_hooks.classify._waits import DAY, HOUR, MINUTE, UNIT, duration

Unit: TypeAlias = Literal["tokens", "requests", "concurrent"]

_N = r"(?<![\d.a-z_])(\d{1,3}(?:,\d{3}){1,3}|\d{1,12}(?:\.\d{1,3})?)([km](?![a-z]))?(?!\d)"
_IS = r"(?: is| of| was|为|是)?[ :=：(\"']{0,4}"
_SCALES = {"k": 1000, "m": 1_000_000}
_SMALLEST_CONTEXT = 256

_LIMITED = re.compile(
    r"limit|quota|exceed|exhaust|reached|too (?:many|large|high)|throttl|allow|used up|budget"
    r"|\bcap\b|maximum|限|额度|配额|超|用[完尽]|耗尽|最多|过[多高]"
)
_WINDOW = re.compile(
    rf"(?:\bper[ _-]?|\bevery |每 ?|(?<=[a-z\d])/ ?(?=\d|min|sec|hour|day))"
    rf"(?P<per>\d{{0,6}} ?{UNIT})"
    r"|(?<![a-z])(?:[io]?t|r|q)p(?P<letter>[smhd])(?![a-z])"
    rf"|(?:limit reached for|requests? (?:with)?in|(?:last|past|rolling))"
    rf" (?P<over>\d{{1,4}}[ -]?{UNIT})"
    rf"|(?<![\d.])(?P<before>\d{{1,4}}[ -]?{UNIT})"
    r"(?: (?:rolling |usage |token |request |rate )*(?:window|quota|limit|usage)"
    r"|内(?!重试|再试)| ?的?(?:使用|用量)?(?:上限|限额|额度))"
    r"|(?P<word>hourly|daily|weekly|monthly|today|this (?:week|month)|billing (?:cycle|period)"
    r"|[今当单本]日|今天|日(?:调用|限额|额度|配额)|本周|[本当]月|月度)"
)
_WORDS = {r"hour": HOUR, r"week|周": 7 * DAY, r"month|billing|月": 30 * DAY, r"": DAY}
_CAMEL_CASE = re.compile(
    r"(?<=[a-z])(?:Per|By)(?=(?:Second|Minute|Hour|Day|Week|Month))([A-Z][a-z]+)"
)
_CONCURRENT = re.compile(r"concurren|simultaneous|parallel requests|in[-_ ]flight|并发")
_TOKENS = re.compile(r"token(?!-limit)|(?<![a-z])[io]?tp[smhd](?![a-z])")
_REQUESTS = re.compile(
    r"(?:requests?|calls?|req)[ _-]?(?:per|/|every|limit|rate|in \d)|(?:call|request) rate"
    r"|(?<![a-z])[rq]p[smhd](?![a-z])|\d (?:requests|calls)|_requests\b|\d ?次"
)
_RATE_LIMIT = re.compile(
    rf"(?:limit|限制|上限|限额|max(?:imum)? (?:[rt]pm|concurrency)|quota){_IS}{_N}(?! ?{UNIT}(?!\w))"
    rf"|{_N} ?(?:(?:input|output|prompt|api|concurrent) )?(?:(?:tokens?|requests?|calls?) ?"
    r"(?:per|/|every)|[rt]pm\b|次|concurrent)"
)
_REQUESTED = re.compile(
    rf"(?:requested|request (?:needs|requires|has|size)|本次请求|请求量){_IS}{_N}"
)
_USED = re.compile(rf"(?:used|current(?: usage)?|已使?用){_IS}{_N}")
_CONTEXT_LIMITS = [
    re.compile(pattern)
    for pattern in (
        rf"\d(?: tokens)? ?> ?{_N}(?! ?-)",
        rf"\[\d, ?{_N}\]",
        rf"(?:context|ctx|model)[ _](?:length|window|size|limit|len)\b[^\d\n.,]{{0,24}}{_N}",
        rf"{_N}[ -](?:tokens? )?(?:maximum|limit|context)",
        rf"(?:maximum|\bmax\b|limit|allowed|at most|less than|up to|<=|最大|上限|限制|最多)"
        rf"[^\d\n.,，。]{{0,40}}{_N}",
        rf"(?:exceeds?|longer than|超过|超出)[^\d\n.,，。]{{0,24}}{_N}",
    )
]
_ANY_NUMBER = re.compile(rf"(?<![-/:#]){_N}(?![a-z_-])")
_NOT_TOKENS = re.compile(r"bytes|\d ?[kmg]i?b\b|characters|(?:string|array) too long|字[符节]")
_NOISE = re.compile(
    r"https?://\S+|(?:request|trace)[ _-]?id\W{0,4}[\w-]+|(?:code|status)\W{1,4}\d{3}\b"
)


@frozen
class Limit:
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


def rate_limit(report: Report) -> Limit:
    """What the error says of a limit over time, or on concurrent requests."""
    # Google names each quota that was broken, and the longest one decides when requests pass again.
    quotas = [code for code in report.codes if _CAMEL_CASE.search(code)]
    quotas.sort(key=lambda quota: _window(_plain(quota))[0] or 0, reverse=True)
    text = _plain("\n".join([*quotas[:1], report.text]))
    if not (quotas or _LIMITED.search(text)):
        return Limit()
    window, phrase = _window(text)
    unit: Unit | None = None
    if window is None and (concurrent := _CONCURRENT.search(text)):
        unit, phrase = "concurrent", concurrent[0]
    elif requests := _REQUESTS.search(text):
        tokens = _TOKENS.search(text, 0, requests.start())
        unit = "tokens" if tokens else "requests"
    elif _TOKENS.search(text):
        unit = "tokens"
    # With several quotas it is not clear which of them a number belongs to.
    limit = _first(_RATE_LIMIT, text) if len(quotas) < 2 else None
    if limit is None and len(quotas) == 1:
        limit = _first(_ANY_NUMBER, report.fields.get("quotavalue", ""))
    return Limit(limit, _first(_REQUESTED, text), _first(_USED, text), unit, window, phrase)


def header_limit(headers: Mapping[str, str]) -> Limit:
    """The size of the one bucket that the rate-limit headers show as empty."""
    empty = [name for name, value in headers.items() if "remaining" in name and value == "0"]
    if len(empty) != 1:
        return Limit()
    size = _first(_ANY_NUMBER, headers.get(empty[0].replace("remaining", "limit"), ""))
    return Limit(size or None, unit="tokens" if "token" in empty[0] else "requests")


def context_limit(report: Report) -> Limit:
    """The window that a request overflowed, and the request's size with its output reservation."""
    limit = _first(_ANY_NUMBER, report.fields.get("nctx", ""))
    if limit:
        requested = _first(_ANY_NUMBER, report.fields.get("nprompttokens", ""))
        return Limit(limit, requested, unit="tokens")
    text = _plain(report.text)
    sizes = (_value(found) for pattern in _CONTEXT_LIMITS for found in pattern.finditer(text))
    limit = next((size for size in sizes if size >= _SMALLEST_CONTEXT), None)
    if limit is None or (_NOT_TOKENS.search(text) and "token" not in text):
        return Limit()
    # Providers give the total, or only the input and the output reservation, in any wording.
    others = sorted({_value(found) for found in _ANY_NUMBER.finditer(text)} - {limit})
    if " + " in text or "total" not in text:
        *parts, largest = others or [0]
        if parts and parts[-1] >= _SMALLEST_CONTEXT and not _adds_up(parts, largest):
            others.append(largest + parts[-1])
    requested = others[-1] if others and others[-1] > limit else None
    return Limit(limit, requested, unit="tokens")


def _adds_up(parts: list[int], total: int) -> bool:
    return total in (sum(parts), sum(parts[-2:]), sum(parts[-3:]))


def _plain(text: str) -> str:
    return _NOISE.sub(" ", _CAMEL_CASE.sub(r" per \1 ", text).lower())


def _window(text: str) -> tuple[float | None, str]:
    """The first window named was hit. Later ones are mostly offers of an upgrade."""
    found = _WINDOW.search(text)
    if found is None:
        return None, ""
    if word := found["word"]:
        return next(size for words, size in _WORDS.items() if re.search(words, word)), word
    span = (found["per"] or found["letter"] or found["over"] or found["before"]).strip()
    return duration(span if span[0].isdigit() else f"1{span}") or MINUTE, found[0]


def _first(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return found and _value(found)


def _value(found: re.Match[str]) -> int:
    digits, *suffix = filter(None, found.groups())
    return int(float(digits.replace(",", "")) * (_SCALES[suffix[0]] if suffix else 1))
