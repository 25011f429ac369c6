"""How long a provider says to wait."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from attrs import frozen

from dsh_hooks.builtin.classifier.report import Report

MINUTE, HOUR, DAY = 60, 3600, 86_400
LONGEST_WAIT = 32 * DAY
"""A monthly plan can reset this far ahead. Anything longer is a mistake."""

_UNITS = {
    r"milli-?sec(?:ond)?s?|msecs?|ms|毫秒": 0.001,
    r"sec(?:ond)?s?|s|秒钟?": 1,
    r"months?|个?月": 30 * DAY,
    r"min(?:ute)?s?|m|分钟?": MINUTE,
    r"hours?|hrs?|h|个?小时": HOUR,
    r"days?|d|天|日": DAY,
    r"weeks?|周": 7 * DAY,
}
_NUMBER = r"\d{1,12}(?:\.\d{1,12})?"
UNIT = rf"(?:{'|'.join(_UNITS)})(?![a-z])"
_PART = re.compile(rf"({_NUMBER})[ -]?(?:{'|'.join(f'({unit})' for unit in _UNITS)})(?![a-z])")
_DURATION = rf"(?:{_NUMBER} ?{UNIT}(?:\(s\))?(?:,? and |,? )?){{1,4}}"
_ROUGHLY = r"(?:about |around |approximately |at least |another |~ ?)?"
_WAIT = re.compile(
    r"(?:(?:try|retry|retrying|try again|again|available|come back)(?: [a-z]+){0,3}? (?:in|after):?"
    r"|wait(?: for)?|retry[-_ ]?(?:after|delay)[ :=\"'\\]{1,6}?"
    r"|back off(?: for)?|cool(?:ing)?[- ]?down(?: for| of|:)?"
    r"|(?:resets?|refresh(?:es|ed)?|renew(?:s|ed)?|replenished) (?:in|after):?|等待|稍等|请等)"
    rf" ?{_ROUGHLY}({_DURATION})"
    rf"|(?<![\d.-])({_DURATION})(?:之?后|以后)[^，。,.]{{0,4}}?(?:试|重置|恢复|刷新|请求)"
)
_MOMENT = re.compile(
    r"(?:reset|regain|again|retry|until|renew|refresh|将[在于]|请[在于]|重置|恢复)[^\d\n]{0,30}"
    r"(\d{4}-\d\d-\d\d)(?:t| at | )(\d\d:\d\d(?::\d\d)?)(?:\.\d{1,9})? ?\(?"
    r"(?:(?:utc|gmt)?([+-]\d\d?)(?::?(\d\d))?|z\b|utc|gmt)"
)
_QUOTED_HEADER = re.compile(r"retry[-_]after[\"']?[:=] ?[\"']?(\d{1,7}(?:\.\d{1,9})?)(?![\d.]*\w)")
_ONE = re.compile(r" (?:an?|one) (?=second|minute|hour)")
_STOPWATCH = re.compile(r"in (\d{1,3}):(\d\d):(\d\d)")
_RESET = re.compile(r"reset|renew|refresh|regain|replenish|重置|恢复|刷新")
_HEADERS = {"retry-after-ms": 0.001, "x-ms-retry-after-ms": 0.001, "retry-after": 1}
_HEADERS |= {"x-retry-after": 1}
_FIELDS = {"retryafterms": 0.001, "retryafter": 1, "retryafterseconds": 1, "retrydelay": 1}
_FIELDS |= dict.fromkeys(["resetsinseconds", "resetseconds", "resetsin", "resetafter"], 1)
_FIELDS |= dict.fromkeys(["quotaresetdelay", "resetsat", "resetat", "resettime"], 1)
_EPOCH_SECONDS, _EPOCH_MS = 1e9, 1e12


@frozen
class Wait:
    seconds: float
    source: str
    in_body: bool = False
    """It belongs to this very error, whereas a gateway may put one header on every refusal."""

    @property
    def is_reset(self) -> bool:
        return _RESET.search(self.source) is not None


def duration(text: str) -> float:
    """The seconds in the likes of `1m0.3s`, `2 hours 5 minutes` and `30秒`."""
    sizes = list(_UNITS.values())
    return sum(float(part[1]) * sizes[(part.lastindex or 0) - 2] for part in _PART.finditer(text))


def stated_waits(headers: Mapping[str, str], report: Report, now: float) -> list[Wait]:
    """Every plausible wait, the most reliable first."""
    # The server's own clock makes its dates right even when this machine's is wrong.
    now = _moment(headers.get("date", "")) or now
    waits = _candidates(headers, report, now)
    return [wait for wait in waits if 0 < wait.seconds <= LONGEST_WAIT]


def bucket_reset(headers: Mapping[str, str], report: Report, now: float) -> Wait | None:
    """When every bucket that the rate-limit headers show as empty will be full again."""
    now = _moment(headers.get("date", "")) or now
    # OpenRouter repeats the upstream's headers in the body.
    values = {**report.fields, **headers}
    resets = [
        Wait(_seconds(values.get(name.replace("remaining", "reset"), ""), 1, now), f"{name}: 0")
        for name, value in values.items()
        if "ratelimit" in name and "remaining" in name and value == "0"
    ]
    plausible = [wait for wait in resets if 0 < wait.seconds <= LONGEST_WAIT]
    return max(plausible, key=lambda wait: wait.seconds, default=None)


def _candidates(headers: Mapping[str, str], report: Report, now: float) -> Iterator[Wait]:
    for name, scale in _HEADERS.items():
        if name in headers:
            yield Wait(_seconds(headers[name], scale, now), f"the header {name}")
    for name, scale in _FIELDS.items():
        if name in report.fields:
            yield Wait(_seconds(report.fields[name], scale, now), f"the field {name}", True)
    text = _STOPWATCH.sub(r"in \1h\2m\3s", _ONE.sub(" 1 ", report.text.lower()))
    if found := _WAIT.search(text):
        yield Wait(duration(found[1] or found[2]), f'"{found[0].strip(" ,")}"', True)
    elif found := _QUOTED_HEADER.search(text):
        yield Wait(float(found[1]), f'"{found[0]}"', True)
    if found := _MOMENT.search(text):
        day, time, hours, minutes = found.groups()
        moment = _moment(f"{day}T{time}{int(hours or 0):+03}:{minutes or '00'}")
        yield Wait((moment or now) - now, f'"{found[0]}"', True)


def _seconds(value: str, scale: float, now: float) -> float:
    """A number, a duration or a moment as seconds from now; 0 if it is none of them."""
    if re.fullmatch(r"\d{1,15}(?:\.\d*)?", value):
        number = float(value)
        if number >= _EPOCH_SECONDS:
            return (number / 1000 if number >= _EPOCH_MS else number) - now
        return number * scale
    if re.fullmatch(_DURATION, value.lower()):
        return duration(value.lower())
    return (_moment(value) or now) - now


def _moment(value: str) -> float | None:
    """An RFC 3339 or HTTP date. One of the first kind with no zone could be hours off."""
    try:
        if value[:1].isdigit():
            moment = datetime.fromisoformat(value)
            return moment.timestamp() if moment.tzinfo else None
        moment = parsedate_to_datetime(value)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None
