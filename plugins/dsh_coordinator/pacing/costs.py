"""What a request will cost, judging by what the provider counted for earlier ones."""

from functools import partial

from dsh_coordinator.pacing.traffic import Cost
from dsh_hooks import Outcome, Request

_cost = partial(tuple.__new__, Cost)
"""Makes a `Cost` in half the time, which counts since every request needs two."""


class CostEstimator:
    def __init__(self) -> None:
        self._last_input: dict[str, tuple[int, int]] = {}
        """Each session's last step, in tokens as we estimated them and as the provider counted."""
        self._caches = False
        self._usual_output = 0

    def estimate(self, request: Request) -> Cost:
        tokens = uncached = request.tokens
        if last := self._last_input.get(request.session.id):
            estimated, counted = last
            tokens = uncached = tokens * counted // estimated
            # A step repeats the last one, unless its history has been shortened.
            if self._caches and request.purpose == "agent" and counted <= tokens:
                uncached -= counted
        return _cost((tokens, 1, uncached, tokens + (request.max_tokens or 0), self._usual_output))

    def correct(self, request: Request, outcome: Outcome, estimate: Cost) -> Cost:
        """What a request that succeeded has really cost."""
        if not (tokens := outcome.input_tokens):
            return estimate
        uncached, output = tokens, outcome.output_tokens or 0
        if cached := outcome.cached_tokens:
            uncached = max(tokens - cached, 0)
        if request.purpose == "agent" and request.tokens:
            self._last_input[request.session.id] = request.tokens, tokens
            self._caches |= uncached < tokens
            self._usual_output = (7 * (self._usual_output or output) + output) // 8
        return _cost((tokens, 1, uncached, tokens + (request.max_tokens or 0), output))

    def forget(self, session_id: str) -> None:
        self._last_input.pop(session_id, None)
