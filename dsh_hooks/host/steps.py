"""What has happened so far in each session's current step."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from attrs import Factory, define

from dsh_hooks.model.decisions import Stop
from dsh_hooks.model.values import Attempts, Failure, Outcome, Request, RetryPolicy

RESENDS = 3
STOCK_RETRIES = RetryPolicy().max_retries


@define
class RouteTries:
    """One step's failures and retries on one route."""

    retries: defaultdict[str, int] = Factory(partial(defaultdict, int))
    """By plugin."""
    billed: int = 0
    failed: int = 0
    failures: dict[str, int] = Factory(dict)
    """By code."""
    first_failed_at: dict[str, float] = Factory(dict)


@define
class Step:
    turn: int
    number: int
    routes: defaultdict[str, RouteTries] = Factory(partial(defaultdict, RouteTries))
    timeouts: int = 0
    stop: Stop | None = None


class Steps:
    """A step's counts end with the step, so any success clears them all."""

    def __init__(self) -> None:
        self.failing_routes: set[str] = set()
        """The routes whose last request to end had failed."""
        self._worked_routes: set[str] = set()
        self._current: dict[str, Step] = {}

    def of(self, request: Request) -> Step:
        step = self._known(request)
        if step is None:
            step = self._current[request.session.id] = Step(request.turn, request.step)
        return step

    def timeouts(self, request: Request) -> int:
        step = self._known(request)
        return step.timeouts if step else 0

    def _known(self, request: Request) -> Step | None:
        """The request's step, unless the session's record is of another one."""
        step = self._current.get(request.session.id)
        return step if step and step.number == request.step and step.turn == request.turn else None

    def finished(self, request: Request, outcome: Outcome) -> None:
        route = request.route
        step = self._current.get(request.session.id) if request.purpose == "experiment" else None
        if step is not None and outcome.billed:
            step.routes[route].billed += 1
        if outcome.failure is not None:
            self.failing_routes.add(route)
            if request.purpose == "agent" and outcome.failure.code == "TIMEOUT":
                self.of(request).timeouts += 1
        elif not outcome.cancelled:
            self.failing_routes.discard(route)
            self._worked_routes.add(route)

    def count(
        self, request: Request, failure: Failure, policy: RetryPolicy | None, now: float
    ) -> tuple[Mapping[str, int], Attempts]:
        """Add a failure of the step's own request, and give its retries and attempts so far."""
        route = request.route
        tries = self.of(request).routes[route]
        alike = tries.failures[failure.code] = tries.failures.get(failure.code, 0) + 1
        failed = tries.failed = tries.failed + 1
        tries.billed += failure.billed
        # Nothing is believed while dsh by itself would still be resending.
        stock = min(policy.max_retries, STOCK_RETRIES) if policy and policy.covers(failure) else 0
        confirmed = alike > RESENDS and failed > stock
        since = tries.first_failed_at.setdefault(failure.code, now)
        codes, worked = frozenset(tries.failures), route in self._worked_routes
        return tries.retries, Attempts(failed, tries.billed, alike, since, codes, worked, confirmed)

    def end(self, session_id: str) -> Step | None:
        return self._current.pop(session_id, None)
