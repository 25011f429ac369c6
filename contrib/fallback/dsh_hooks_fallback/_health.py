"""What is known of one model, from the requests of all sessions."""

import asyncio

from attrs import define

from dsh_hooks import PASSING_CODES, Failure, backoff
from dsh_hooks_fallback._settings import FallbackSettings

LONGEST_PROBE_FACTOR = 16
WORTH_RESENDING = PASSING_CODES | {"PI_AI_ERROR", "UNKNOWN"}


@define(eq=False)
class Health:
    proven: bool = False
    """It has been reached, so it exists. dsh ends a turn that names an unknown model."""
    down: bool = False
    hopeless: bool = False
    """Its last failure is one that a resend does not mend, such as a spent quota."""
    failures: int = 0
    setbacks: int = 0
    stated_until: float = 0
    probe_at: float = 0
    probe: asyncio.Task[object] | None = None

    def answered(self) -> None:
        self.passed_probe()
        self.failures = 0

    def passed_probe(self) -> None:
        """The failures stay counted, so one more puts the model down again."""
        self.proven, self.down, self.hopeless, self.stated_until = True, False, False, 0

    def failed(self, failure: Failure, now: float, settings: FallbackSettings) -> None:
        wait = failure.retry_after or 0
        self.hopeless = failure.code not in WORTH_RESENDING
        self.proven = self.proven or not self.hopeless
        self.failures += 1
        self.stated_until = now + wait
        self.probe_at = max(self.probe_at, self.stated_until if wait else 0)
        too_many = self.failures >= settings.after_failures
        if not self.down and (self.hopeless or too_many or wait * 1000 > settings.after_wait_ms):
            self.put_down(now, settings)

    def put_down(self, now: float, settings: FallbackSettings) -> None:
        first = settings.probe_after_ms / 1000
        longest = first * LONGEST_PROBE_FACTOR
        if now - self.probe_at > longest:  # The last trouble is long over.
            self.setbacks = 0
        self.probe_at = max(now + backoff(self.setbacks, first, longest), self.stated_until)
        self.down = True
        self.setbacks += 1
