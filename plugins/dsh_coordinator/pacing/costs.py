"""What a request will cost, judging by what the provider counted for earlier ones."""

from dsh_coordinator.pacing.traffic import Cost
from dsh_hooks import Outcome, Request


class CostEstimator:
    def __init__(self) -> None:
        self._last_input: dict[str, tuple[int, int]] = {}
        """Each session's last step, in tokens as we estimated them and as the provider counted."""
        self._caches = False
        self._usual_output = 0

    def estimate(self, request: Request) -> Cost:
        estimated, counted = self._last_input.get(request.session.id, (0, 0))
        tokens = request.tokens * counted // estimated if estimated else request.tokens
        # A step repeats the last one, unless its history has been shortened.
        cached = counted * (self._caches and request.purpose == "agent" and counted <= tokens)
        return _cost(request, tokens, cached, self._usual_output)

    def correct(self, request: Request, outcome: Outcome, estimate: Cost) -> Cost:
        """What a request that succeeded has really cost."""
        if not outcome.input_tokens:
            return estimate
        cached, output = outcome.cached_tokens or 0, outcome.output_tokens or 0
        if request.purpose == "agent":
            self._last_input[request.session.id] = request.tokens, outcome.input_tokens
            self._caches |= cached > 0
            self._usual_output = (7 * (self._usual_output or output) + output) // 8
        return _cost(request, outcome.input_tokens, cached, output)

    def forget(self, session_id: str) -> None:
        self._last_input.pop(session_id, None)


def _cost(request: Request, tokens: int, cached: int, output: int) -> Cost:
    return Cost(tokens, 1, max(tokens - cached, 0), tokens + (request.max_tokens or 0), output)
