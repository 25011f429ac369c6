"""Our plugins on unannounced limits and workloads drawn at random, to show the spread."""

from random import Random
from statistics import median, quantiles

from bench_pacing import OURS, row
from fleet import Work, floor, run

from dsh_hooks.testing import ConcurrencyLimit, FixedWindow, SlidingWindow, TokenBucket

SEEDS = range(2001, 2021)


def draw(kind, random):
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


def spread(values):
    return f"{median(values):.2f} / {quantiles(values, n=10)[-1]:.2f} / {max(values):.2f}"


def main():
    row("Limit", "All finish", "Time / floor", "Refusals a step")
    row(*["---"] * 4)
    for kind in (TokenBucket, FixedWindow, SlidingWindow, ConcurrencyLimit):
        finished, ratios, refusals = 0, [], []
        for seed in SEEDS:
            work, limit = draw(kind, Random(seed))
            result = run(OURS, work, limit, seed)
            finished += result.finished == work.sessions
            ratios.append(result.seconds / floor(result, work, limit))
            refusals.append(result.refusals / len(result.accepted))
        row(kind.__name__, f"{finished} of {len(SEEDS)}", spread(ratios), spread(refusals))
