"""An outage, in which one request at a time tests the route for all."""

import math

from attrs import frozen

from dsh_coordinator.pacing.traffic import Sent, Traffic

FAILURES_OF_SEVERAL, FAILURES_OF_ONE = 3, 6
SHORTEST_GAP, USUAL_GAP, LONGEST_GAP = 0.5, 2.5, 15.0
FORGOTTEN_AFTER = 120.0


@frozen
class Outage:
    since: float
    probe_at: float
    """When the next request may test the route, if none is doing so."""


def find_outage(traffic: Traffic, now: float) -> Outage | None:
    """It is over as soon as a request is answered, or outlasts the route's recent failures."""
    failures: list[Sent] = []
    testing = False
    for sent in reversed(traffic.log):
        if sent.fate == "refused" or traffic.accepted(sent, now):
            break
        if sent.down:
            failures.append(sent)
        testing |= sent.fate == "open"
    several = len({sent.session for sent in failures}) > 1
    # A session that has never been served is left to its own backoff.
    alone = FAILURES_OF_ONE if traffic.largest_served else math.inf
    if len(failures) < (FAILURES_OF_SEVERAL if several else alone):
        return None
    since, last = failures[-1].ended, failures[0]
    if now > last.ended + FORGOTTEN_AFTER:
        return None
    lasted = last.ended - since
    # The longer a success takes to show, the less time is left for the gap.
    usual = max(USUAL_GAP - traffic.verdict_time * several, 2 * SHORTEST_GAP)
    gap = min(max(min(lasted + SHORTEST_GAP, usual), lasted / 200), LONGEST_GAP)
    due = traffic.log[-1].at + traffic.verdict_time if testing else last.at + gap
    return Outage(since, due)
