"""Limits that the provider announces or the user sets."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import takewhile

from dsh_coordinator.traffic import MINUTE, Demand, Limit, Room, Sent, counted_since
from dsh_hooks import Outcome

BELIEVED_FOR = 300.0
LONGEST_RESET = 86_400
_HEADERS = [
    (unit, *(pattern.format(name=name, part=part) for part in ("remaining", "limit", "reset")))
    for pattern, name, unit in (
        ("x-ratelimit-{part}-{name}", "tokens", "tokens"),
        ("x-ratelimit-{part}-{name}", "requests", "requests"),
        ("anthropic-ratelimit-{name}-{part}", "tokens", "tokens"),
        ("anthropic-ratelimit-{name}-{part}", "input-tokens", "tokens"),
        ("anthropic-ratelimit-{name}-{part}", "requests", "requests"),
        ("x-ratelimit-{part}", "", "requests"),
    )
]
_DURATION = re.compile(r"(?:([\d.]+)h)?(?:([\d.]+)m)?(?:([\d.]+)s)?(?:([\d.]+)ms)?")


def read_rooms(outcome: Outcome, sent: Sent) -> tuple[Room, ...]:
    """What the headers and the error's text say about limits, one entry for each unit."""
    failure = outcome.failure
    counted = failure.requested if failure and failure.unit == "tokens" else outcome.input_tokens
    if counted and outcome.cached_tokens and _HEADERS[3][1] in outcome.headers:
        counted -= outcome.cached_tokens  # Anthropic does not count cache reads.
    scale = counted / sent.tokens if counted and sent.tokens else 1.0
    rooms: dict[str, Room] = {}
    # The refusal of an oversized request may only be of a cap on one request.
    refused = failure and failure.code == "RATE_LIMIT" and not failure.oversized
    if failure and refused and failure.unit and (limit := failure.limit or 0) > 0:
        used = limit if failure.used is None else failure.used
        window = failure.window or MINUTE
        rooms[failure.unit] = Room(failure.unit, limit, max(limit - used, 0), None, window, scale)
    for unit, remaining_name, limit_name, reset_name in _HEADERS:
        if remaining_name in outcome.headers:
            limit_ = _number(outcome.headers, limit_name)
            remaining = _number(outcome.headers, remaining_name)
            if 0 <= remaining <= limit_ < math.inf and limit_ >= 1:
                reset = _seconds(outcome.headers.get(reset_name, "").strip(), sent.at)
                rooms[unit] = Room(unit, limit_, remaining, reset, None, scale)
    return tuple(rooms.values())


def _number(headers: Mapping[str, str], name: str) -> float:
    try:
        return float(headers.get(name, ""))
    except ValueError:
        return math.nan


def _seconds(text: str, at: float) -> float | None:
    """The time to a reset that is given as a duration, a date, or epoch seconds or ms."""
    try:
        if parts := _DURATION.fullmatch(text):
            hours, minutes, whole, milliseconds = (float(part or 0) for part in parts.groups())
            seconds = hours * 3600 + minutes * 60 + whole + milliseconds / 1000
        elif "T" in text:
            seconds = datetime.fromisoformat(text).timestamp() - at
        else:
            number = float(text)
            seconds = number / 1000 - at if number > 1e12 else number - at * (number > 1e9)
    except (ValueError, OverflowError, OSError):
        return None
    return seconds if 0 < seconds <= LONGEST_RESET else None


def room_at(counted: list[tuple[float, float]], room: float) -> float:
    """When no more than `room` is left of costs that each end at their `(moment, cost)`."""
    for moment, cost in sorted(counted, reverse=True):
        room -= cost
        if room < 0:
            return moment
    return -math.inf


class Announced:
    """One limit, as of the provider's latest word on it."""

    def __init__(self, sent: Sent, room: Room) -> None:
        self.since = sent.ended
        self._sent = sent
        self._room = self._compared = room
        self._window = room.reset or MINUTE
        self._stepped = False
        """It is a window, which frees whole requests, and not a bucket, which refills evenly."""

    def update(self, sent: Sent, room: Room) -> None:
        if (sent.at, sent.number) >= (self._sent.at, self._sent.number):
            self._sent, self._room = sent, room
        if not room.reset:
            return
        self._window = max(self._window, room.reset)
        # Only a bucket's time to reset is in proportion to its use.
        earlier = self._compared
        used, used_earlier = room.limit - room.remaining, earlier.limit - earlier.remaining
        if not earlier.reset or not used_earlier or room.limit != earlier.limit:
            self._compared = room
        elif abs(used - used_earlier) > 0.3 * max(used, used_earlier) and room.reset > 2:
            self._stepped = not 0.75 < earlier.reset * used / used_earlier / room.reset < 1.33
            self._compared = room

    def believed(self, now: float) -> bool:
        return now < self._sent.at + BELIEVED_FOR

    def ready_at(self, log: Sequence[Sent], demand: Demand, running: int) -> float:
        room, said = self._room, self._sent
        if room.unit == "concurrent":
            return math.inf if running + demand.requests > room.limit else -math.inf
        needed = demand.tokens * room.scale if room.unit == "tokens" else demand.requests
        if needed > room.limit:
            return -math.inf if demand.requests == 1 else math.inf
        later = takewhile(lambda sent: sent is not said and sent.at >= said.at, reversed(log))
        since = [(sent.at, self._cost(sent)) for sent in later if sent.counts]
        if needed + sum(cost for _, cost in since) <= room.remaining:
            return -math.inf
        used = room.limit - room.remaining
        if self._stepped and room.reset:
            reset_at, window = said.at + room.reset, self._window
            before = list(counted_since(log, said.at - window))[len(since) :]
            counted = [(at + window, cost) for at, cost in since]
            for sent in before:
                counted.append((min(sent.at + window, reset_at), min(self._cost(sent), used)))
                used -= counted[-1][1]
            return room_at([*counted, (reset_at, used)], room.limit - needed)
        rate = used / room.reset if room.reset and used else room.limit / (room.window or MINUTE)
        full_at = said.at + used / rate
        for at, cost in reversed(since):
            full_at = max(full_at, at) + cost / rate
        return full_at - (room.limit - needed) / rate

    def _cost(self, sent: Sent) -> float:
        return sent.tokens * self._room.scale if self._room.unit == "tokens" else 1

    def describe(self) -> Limit:
        room, seconds = self._room, self._room.window or MINUTE
        if room.reset and (used := room.limit - room.remaining):
            seconds = self._window if self._stepped else room.reset * room.limit / used
        period = None if room.unit == "concurrent" else round(seconds)
        return Limit(room.unit, round(room.limit), period, "provider")
