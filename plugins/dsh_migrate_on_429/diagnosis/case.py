"""One refused request, with all that is known about it."""

from attrs import frozen

from dsh_hooks import OVERFLOW, PASSING_CODES, Attempts, Failure, Request
from dsh_migrate_on_429.diagnosis.routes import RouteFacts

_DIAGNOSED_CODES = PASSING_CODES | {"INVALID_REQUEST", "QUOTA", OVERFLOW}


@frozen
class Case:
    request: Request
    failure: Failure
    attempts: Attempts
    route: RouteFacts

    @property
    def about_size(self) -> bool:
        """The error itself says that the request is too large."""
        return self.failure.oversized or self.failure.code == OVERFLOW

    @property
    def shared_budget(self) -> bool:
        """A budget that others draw on too refuses large requests first, whatever is in them."""
        # nginx refuses for a rate limit with 503.
        limited = self.failure.code in ("RATE_LIMIT", "QUOTA") or self.failure.status == 503
        return limited and not self.about_size

    @property
    def may_be_the_requests_fault(self) -> bool:
        failure = self.failure
        if failure.billed:
            # An answer that broke off was at least begun. An empty one may hide a refusal.
            return failure.code == "EMPTY_RESPONSE" or failure.code not in PASSING_CODES
        silence = failure.code == "TIMEOUT" and failure.status is None
        if silence or failure.unit in ("requests", "concurrent"):
            return False
        if failure.status in (404, 405) or "MODEL" in failure.code:
            # Some relays say this of an image or a phrase. At the start, the set-up is likelier.
            return self.attempts.route_worked and failure.status is not None
        return failure.code in _DIAGNOSED_CODES or failure.status not in (None, 401)
