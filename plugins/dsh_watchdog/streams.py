"""Follows one running request from sample to sample."""

import re

from attrs import define

from dsh_hooks import StreamSample
from dsh_watchdog.repetition import only_counts, repeated_length

REPETITION_BEGINS_AT = 120
SHORTEST_LOOP = 600
LOOP_SECONDS = 13
# More than the 256,000 tokens that dsh asks for, so no answer that ends can be this long.
LOOP_LENGTH = 1_200_000
# Nothing but its length tells a runaway count from a list that was asked for.
LONGEST_COUNT = {"reasoning": 30_000, "text": 200_000, "arguments": 200_000}


@define
class StreamWatch:
    """Moments are those of the samples, so each is up to one interval late."""

    progressed_at: float
    length: int = 0
    begun: bool = False
    shown_as_waiting: bool = False
    repeating_since: float | None = None
    repeating_from: int = 0
    """Where in the output the repetition began."""
    repeated_for: float = 0
    counted: float = 0
    """For how long the output has only counted, as a share of `LONGEST_COUNT`."""

    def add(self, sample: StreamSample, now: float) -> None:
        added, self.length = sample.length - self.length, sample.length
        # Some relays keep a stream alive with spaces.
        written = added > 0 and not is_blank(sample.tail[-added:])
        if written or (sample.part is not None and not self.begun):
            self.progressed_at, self.begun = now, True
        if added > 0:
            self._follow_repetition(sample, now)
            share = min(added, len(sample.tail)) / LONGEST_COUNT[sample.part or "text"]
            self.counted = self.counted + share if only_counts(sample.tail) else 0

    def _follow_repetition(self, sample: StreamSample, now: float) -> None:
        repeated = repeated_length(sample.tail, prose=sample.part != "arguments")
        # The start of a sample has too few copies before it to count as repeated.
        unbroken = repeated >= min(self.length - self.repeating_from, len(sample.tail) // 2)
        if repeated < REPETITION_BEGINS_AT:
            self.repeating_since = None
        elif self.repeating_since is None or not unbroken:
            self.repeating_since, self.repeating_from = now, self.length - repeated
        self.repeated_for = 0 if self.repeating_since is None else now - self.repeating_since

    def is_looping(self, patience: float) -> bool:
        """Whether the output is still repeating, after `patience` times the usual allowance."""
        if self.repeating_since is None:
            return self.counted >= patience
        repeated = self.length - self.repeating_from
        too_long = self.repeated_for >= LOOP_SECONDS * patience
        return (too_long and repeated >= SHORTEST_LOOP) or repeated >= LOOP_LENGTH


def is_blank(text: str) -> bool:
    """Whether there is only white space, the invisible kinds included."""
    return re.search(r"[^\s\u200b\u200c\u200d\u2060\ufeff\x00]", text) is None
