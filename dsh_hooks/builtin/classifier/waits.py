"""How long a provider says to wait."""

import re
from collections.abc import Iterator, Mapping

from attrs import frozen

from dsh_hooks import read_rate_headers
from dsh_hooks.builtin.classifier.report import Report
from dsh_hooks.model.durations import DURATION, LONGEST_WAIT, duration, moment_of, seconds_until

_ROUGHLY = r"(?:about |around |approximately |at least |another |~ ?)?"
_WAIT = re.compile(
    r"(?:(?:try|retry|retrying|try again|again|available|come back)(?: [a-z]+){0,3}? (?:in|after):?"
    r"|wait(?: for)?|retry[-_ ]?(?:after|delay)[ :=\"'\\]{1,6}?"
    r"|back off(?: for)?|cool(?:ing)?[- ]?down(?: for| of|:)?"
    r"|(?:resets?|refresh(?:es|ed)?|renew(?:s|ed)?|replenished) (?:in|after):?|等待|稍等|请等)"
    rf" ?{_ROUGHLY}({DURATION})"
    rf"|(?<![\d.-])({DURATION})(?:之?后|以后)[^，。,.]{{0,4}}?(?:试|重置|恢复|刷新|请求)"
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


@frozen
class Wait:
    seconds: float
    source: str
    in_body: bool = False
    """It belongs to this very error, whereas a gateway may put one header on every refusal."""

    @property
    def is_reset(self) -> bool:
        return _RESET.search(self.source) is not None


def stated_waits(headers: Mapping[str, str], report: Report, now: float) -> list[Wait]:
    """Every plausible wait, the most reliable first."""
    # The server's own clock makes its dates right even when this machine's is wrong.
    now = moment_of(headers.get("date", "")) or now
    waits = _candidates(headers, report, now)
    return [wait for wait in waits if 0 < wait.seconds <= LONGEST_WAIT]


def bucket_reset(headers: Mapping[str, str], report: Report, now: float) -> Wait | None:
    """When every bucket that the rate-limit headers show as empty will be full again."""
    # OpenRouter repeats the upstream's headers in the body.
    resets = [
        Wait(bucket.reset, f"{bucket.header}: 0")
        for bucket in read_rate_headers({**report.fields, **headers}, now)
        if bucket.remaining == 0 and bucket.reset
    ]
    return max(resets, key=lambda wait: wait.seconds, default=None)


def _candidates(headers: Mapping[str, str], report: Report, now: float) -> Iterator[Wait]:
    for name, scale in _HEADERS.items():
        if name in headers:
            yield Wait(seconds_until(headers[name], scale, now), f"the header {name}")
    for name, scale in _FIELDS.items():
        if name in report.fields:
            yield Wait(seconds_until(report.fields[name], scale, now), f"the field {name}", True)
    text = _STOPWATCH.sub(r"in \1h\2m\3s", _ONE.sub(" 1 ", report.text.lower()))
    if found := _WAIT.search(text):
        yield Wait(duration(found[1] or found[2]), f'"{found[0].strip(" ,")}"', True)
    elif found := _QUOTED_HEADER.search(text):
        yield Wait(float(found[1]), f'"{found[0]}"', True)
    if found := _MOMENT.search(text):
        day, time, hours, minutes = found.groups()
        moment = moment_of(f"{day}T{time}{int(hours or 0):+03}:{minutes or '00'}")
        yield Wait((moment or now) - now, f'"{found[0]}"', True)
