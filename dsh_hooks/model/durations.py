"""Reading lengths of time and moments, in the many ways that providers write them."""

import re
from datetime import UTC, datetime
lazy from email.utils import parsedate_to_datetime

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
_PART = rf"({_NUMBER})[ -]?(?:{'|'.join(f'({unit})' for unit in _UNITS)})(?![a-z])"
DURATION = rf"(?:{_NUMBER} ?{UNIT}(?:\(s\))?(?:,? and |,? )?){{1,4}}"
_EPOCH_SECONDS, _EPOCH_MS = 1e9, 1e12


def duration(text: str) -> float:
    """The seconds in the likes of `1m0.3s`, `2 hours 5 minutes` and `30秒`."""
    sizes = list(_UNITS.values())
    return sum(
        float(part[1]) * sizes[(part.lastindex or 0) - 2] for part in re.finditer(_PART, text)
    )


def seconds_until(value: str, scale: float, now: float) -> float:
    """A number, a duration or a moment as seconds from now; 0 if it is none of them."""
    if re.fullmatch(r"\d{1,15}(?:\.\d*)?", value):
        number = float(value)
        if number >= _EPOCH_SECONDS:
            return (number / 1000 if number >= _EPOCH_MS else number) - now
        return number * scale
    if re.fullmatch(DURATION, value.lower()):
        return duration(value.lower())
    return (moment_of(value) or now) - now


def moment_of(value: str) -> float | None:
    """An RFC 3339 or HTTP date. One of the first kind with no zone could be hours off."""
    try:
        if value[:1].isdigit():
            moment = datetime.fromisoformat(value)
            return moment.timestamp() if moment.tzinfo else None
        moment = parsedate_to_datetime(value)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError, OverflowError:
        return None
