"""Our plugins on unannounced limits and workloads drawn at random, to show the spread."""

from itertools import product
from random import Random
from statistics import median, quantiles

from bench_pacing import OURS, row
from fleet import Work, floor, run

from dsh_hooks.testing import ConcurrencyLimit, FixedWindow, SlidingWindow, TokenBucket

SEEDS = range(2001, 2021)


def usual(kind, random):
    sessions, tokens = random.choice((8, 12, 16, 24)), 2000 * 30 ** random.random()
    steps = random.randint(200, 500) // sessions
    seconds = random.choice((60, 60, 60, 30, 10, 17))
    requests = random.uniform(6, 30)
    # Quick enough answers that the limit, and not the sessions, sets the pace.
    latency = sessions * seconds / requests * random.uniform(0.02, 0.4)
    work = Work(sessions, steps, tokens, tokens * random.uniform(0, 1) / steps, latency)
    if kind is ConcurrencyLimit:
        return work, kind(random.randint(1, sessions // 2))
    unit = random.choice(("tokens", "tokens", "requests"))
    limit = round(requests * (1.5 * tokens if unit == "tokens" else 1))
    options = {"unit": unit, "charge": random.choice((0, 0.25))}
    if kind is TokenBucket:
        options["burst"] = limit * random.choice((1, 1, 0.5, 2))
    return work, kind(limit, seconds, **options)


def brief(kind, random):
    """Windows of seconds, answers within a second, and a run that is over in a minute or two."""
    sessions = random.choice((8, 12, 16, 32))
    work = Work(sessions, random.randint(100, 300) // sessions, 7000, 100, random.uniform(0.1, 1))
    if kind is ConcurrencyLimit:
        return work, kind(random.randint(1, sessions // 2))
    unit = random.choice(("tokens", "tokens", "requests"))
    limit = round(random.uniform(4, 16) * (7700 if unit == "tokens" else 1))
    seconds = random.choice((2, 3, 5, 6, 10, 12, 20))
    return work, kind(limit, seconds, unit=unit, charge=random.choice((0, 0.25)))


def spread(values):
    return f"{median(values):.2f} / {quantiles(values, n=10)[-1]:.2f} / {max(values):.2f}"


def main():
    row("Draw", "Limit", "All finish", "Time / floor", "Refusals a step")
    row(*["---"] * 5)
    kinds = (TokenBucket, FixedWindow, SlidingWindow, ConcurrencyLimit)
    for draw, kind in product((usual, brief), kinds):
        finished, ratios, refusals = 0, [], []
        for seed in SEEDS:
            work, limit = draw(kind, Random(seed))
            result = run(OURS, work, limit, seed)
            finished += result.finished == work.sessions
            ratios.append(result.seconds / floor(result, work, limit))
            refusals.append(result.refusals / len(result.accepted))
        share = f"{finished} of {len(SEEDS)}"
        row(draw.__name__, kind.__name__, share, spread(ratios), spread(refusals))
