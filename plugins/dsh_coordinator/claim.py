"""A request's place in line, and whether waiting can help it."""

import asyncio

from attrs import define

from dsh_coordinator.route import Route
from dsh_coordinator.traffic import MINUTE, Sent


@define(eq=False)
class Claim:
    """A request's place in line, which it keeps through refusals."""

    rank: tuple[float, int]
    session: str = ""
    tokens: int = 0
    away_until: float = 0.0
    """While it is in backoff or in another process, it cannot be sent, but room is saved for it."""
    turn: asyncio.Event | None = None
    sent: Sent | None = None
    refusals: tuple[Sent, ...] = ()
    not_before: float = 0.0
    """The end of a quiet minute, after which any request that can fit does."""
    misfit: bool = False
    """Nothing so large has passed, and waiting did not help. It no longer holds others up."""
    until: float | None = None

    def refused(self, route: Route, sent: Sent) -> None:
        if self.misfit:
            return
        refusals = self.refusals = (*self.refusals[:1], *self.refusals[1:][-8:], sent)
        suspect = self.tokens > route.largest_served and not sent.rooms
        # In line, it had the route to itself since its last refusal.
        since = refusals[0] if self.turn is None else refusals[-2:][0]
        if sent.fate == "misfit" or (suspect and sent.at - since.at >= MINUTE):
            self.misfit = True
            for refusal in refusals:
                refusal.fate = "misfit"
                route.revise(refusal)
        elif suspect and self.turn and sent.at - refusals[0].at >= route.patience(self.tokens):
            self.not_before = sent.at + MINUTE + 1

    def still_misfit(self, route: Route, tokens: int) -> bool:
        """Not if it has shrunk, one as large has passed, or the next request was refused too."""
        if tokens <= route.largest_served or tokens < self.refusals[0].tokens:
            return False
        trial, following = self.refusals[-1], None
        for sent in reversed(route.log):
            if sent is trial or sent.at < trial.at:
                break
            if sent.session != self.session:
                following = sent
        return following is None or following.fate != "refused"
