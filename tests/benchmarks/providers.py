"""The providers that pacing is measured on: named cases, and cases drawn at random."""

import math
from random import Random

from attrs import define, evolve, field, frozen

from dsh_hooks.testing import (
    ConcurrencyLimit,
    FixedWindow,
    Limit,
    PromptCache,
    SlidingWindow,
    Stacked,
    Status,
    TokenBucket,
)

MAX_TOKENS, OUTPUT_TOKENS = 8000, 400


@frozen
class Work:
    """Each session's requests begin near `tokens` and grow by about `growth` a step."""

    sessions: int
    steps: int
    tokens: float = 6000
    growth: float = 300
    latency: float = 3
    stagger: float = 2
    """Sessions start within this many seconds."""
    failure_time: float = 0
    """The median of an uneven delay before each failure, as on a struggling relay."""
    large: int = 0
    """Further sessions, of 140,000 tokens and five steps. The run does not wait for them."""
    broken: int = 0
    """Further sessions, which always fail. The run does not wait for them."""

    def plans(self, seed):
        """The size of each request, by session."""
        random, plans = Random(f"sizes {seed}"), {}
        for number in range(self.sessions):
            size, sizes = self.tokens * random.uniform(0.6, 1.4), []
            for _ in range(self.steps):
                sizes.append(round(size))
                size += self.growth * random.expovariate(1)
            plans[f"s{number}"] = sizes
        plans |= {f"large{number}": [140_000] * 5 for number in range(self.large)}
        return plans | {f"broken{number}": [round(self.tokens)] for number in range(self.broken)}


@frozen
class Case:
    work: Work
    limit: Limit
    binding: Limit | None = None
    """The limit that sets the floor, if one does throughout the run."""


@define
class Pool(Limit):
    """A relay that fills one account after another, passes on its headers, and refuses nothing."""

    tokens: int
    _accounts: list = field(factory=list)
    _last: Limit = field(factory=Limit)

    def check(self, call):
        self._accounts.append(TokenBucket(max(self.tokens, call.tokens), announce=True))
        self._last = next(each for each in self._accounts if each.check(call) is None)
        if self._last is not self._accounts[-1]:
            self._accounts.pop()

    def headers(self, call):
        return self._last.headers(call)


@define
class Stray(Limit):
    """One request, the `number`th, is told of a limit that does not exist."""

    number: int

    def check(self, call):
        self.number -= 1
        text = "Rate limit reached on requests per min (RPM): Limit 3, Used 3, Requested 1."
        return Status(429, text) if self.number == 0 else None


@define
class Noise(Limit):
    """A share of the requests is refused, whatever the load."""

    share: float
    random: Random
    status: int = 429

    def check(self, call):
        return Status(self.status, "Try again") if self.random.random() < self.share else None


@define
class Lifted(Limit):
    """`limit` holds until `seconds` after the first request."""

    limit: Limit
    seconds: float
    _ends: float = math.inf

    def check(self, call):
        self._ends = min(self._ends, call.at + self.seconds)
        return self.limit.check(call) if call.at < self._ends else None

    def finished(self, call):
        self.limit.finished(call)


@define
class Broken(Limit):
    """The broken sessions of a `Work` always get this status."""

    status: int = 500

    def check(self, call):
        return Status(self.status) if (call.session_id or "").startswith("broken") else None


@define
class Neighbour(Limit):
    """Someone else on the key sends a request like ours, at random about every `seconds`."""

    limit: Limit
    seconds: float
    random: Random
    _next: float = 0

    def check(self, call):
        self._next = self._next or call.at
        while self._next < call.at:
            self.limit.check(evolve(call, at=self._next))
            self._next += self.random.expovariate(1 / self.seconds)
        return self.limit.check(call)

    def headers(self, call):
        return self.limit.headers(call)


def uncached(call):
    return call.tokens - call.cached_tokens


def reserved(call):
    return call.tokens + (call.max_tokens or 0)


def output(call):
    return call.output_tokens


def limited(work, limit, *before):
    return Case(work, Stacked([*before, limit]) if before else limit, limit)


EIGHT = Work(8, 30)
WORKS = [Work(1, 30, latency=1), EIGHT, Work(32, 20), Work(256, 10)]

# Each limit is given for eight sessions, and grows with the square root of their number.
LIMITS = {
    "Token bucket": lambda scale: TokenBucket(150_000 * scale),
    "Token bucket, refusals charged": lambda scale: TokenBucket(150_000 * scale, charge=0.25),
    "Fixed window": lambda scale: FixedWindow(150_000 * scale),
    "Sliding window": lambda scale: SlidingWindow(150_000 * scale),
    "Requests a minute": lambda scale: SlidingWindow(round(16 * scale), unit="requests"),
    "Concurrency": lambda scale: ConcurrencyLimit(round(3 * scale)),
    "Token bucket, announced": lambda scale: TokenBucket(150_000 * scale, announce=True),
}


def at_limit(name, work):
    return lambda random: limited(work, LIMITS[name]((work.sessions / 8) ** 0.5))


def cached(announce):
    work = Work(8, 30, tokens=20_000, growth=2000)
    return limited(work, TokenBucket(40_000, counts=uncached, announce=announce), PromptCache())


def nginx(rate, burst):
    return TokenBucket(rate, 1, unit="requests", burst=burst + 1, status=503)


STEADY = {(name, work.sessions): at_limit(name, work) for name in LIMITS for work in WORKS}
UNUSUAL = {
    "Pooled accounts, whose headers are passed on": lambda random: Case(EIGHT, Pool(100_000)),
    "One stray 429 that states 3 requests a minute": lambda random: Case(
        EIGHT, Stray(random.randint(1, 40))
    ),
    "Cached input does not count, announced": lambda random: cached(announce=True),
    "Cached input does not count, hidden": lambda random: cached(announce=False),
    "max_tokens counts, announced": lambda random: limited(
        EIGHT, TokenBucket(250_000, counts=reserved, announce=True)
    ),
    "Output tokens count, announced": lambda random: limited(
        EIGHT, TokenBucket(6000, counts=output, announce=True, header="output-tokens")
    ),
    "Sliding window, announced": lambda random: limited(
        EIGHT, SlidingWindow(150_000, announce=True)
    ),
    "A random 35% are refused": lambda random: Case(EIGHT, Noise(0.35, random)),
    "A random 12% are refused": lambda random: Case(EIGHT, Noise(0.12, random)),
    "A hidden limit is lifted": lambda random: Case(
        EIGHT, Lifted(TokenBucket(150_000), random.uniform(100, 400))
    ),
    "Small sessions beside two of 140,000 tokens": lambda random: Case(
        Work(6, 20, tokens=3000, growth=100, large=2), TokenBucket(300_000)
    ),
    "A healthy session beside eight that get 500": lambda random: Case(
        Work(1, 30, broken=8), Broken()
    ),
    "2 requests a second, refused with 503": lambda random: limited(
        Work(12, 10, latency=0.5), nginx(2, burst=4)
    ),
    "The same with no burst": lambda random: limited(Work(12, 10, latency=0.5), nginx(2, burst=0)),
    "3 at once, refused with 503": lambda random: limited(EIGHT, ConcurrencyLimit(3, status=503)),
}


def drawn(random):
    """A limit of any kind, or none, with a workload that reaches it and up to two quirks."""
    sessions, tokens = random.choice((1, 4, 8, 12, 16, 24)), 2000 * 30 ** random.random()
    steps = random.randint(40, 80) if sessions == 1 else random.randint(200, 400) // sessions
    seconds, requests = random.choice((60, 60, 60, 30, 17, 10)), random.uniform(6, 30)
    # Quick enough answers that the limit, and not the sessions, sets the pace.
    latency = sessions * seconds / requests * random.uniform(0.02, 0.4)
    work = Work(sessions, steps, tokens, tokens * random.uniform(0, 1) / steps, latency)
    quirks = random.sample(QUIRKS, random.choice((0, 1, 1, 2)))
    status = 503 if "503" in quirks else 429
    kind = random.choice((TokenBucket, TokenBucket, FixedWindow, SlidingWindow, ConcurrencyLimit))
    parts = [PromptCache()]
    if kind is ConcurrencyLimit:
        limit = kind(random.randint(1, max(sessions // 2, 1)), status=status)
    else:
        unit = random.choice(("tokens", "tokens", "requests"))
        counts = uncached if "cache" in quirks else reserved if "max_tokens" in quirks else None
        cost = {None: 1.5 * tokens, reserved: 1.5 * tokens + MAX_TOKENS, uncached: 0.3 * tokens}
        limit = kind(
            round(requests * (cost[counts] if unit == "tokens" else 1)),
            seconds,
            unit=unit,
            counts=counts,
            status=status,
            announce="announced" in quirks,
            charge=0.25 * ("charged" in quirks),
        )
        if kind is TokenBucket:
            limit.burst = limit.limit * random.choice((1, 1, 0.5, 2))
        if kind is FixedWindow and "off the clock" in quirks:
            limit.offset = random.uniform(0, seconds)
    if "broken sessions" in quirks:
        work = evolve(work, broken=random.randint(1, 8))
        parts.append(Broken(random.choice((500, 429))))
    if "noise" in quirks:
        parts.append(Noise(random.uniform(0.05, 0.35), random, status))
    if "stray" in quirks:
        parts.append(Stray(random.randint(1, 100)))
    if "cap as well" in quirks:
        parts.append(ConcurrencyLimit(max(2, round(sessions * 0.6))))
    if "pool" in quirks:
        parts.append(Pool(round(10 * tokens)))
    elif "lifted" in quirks:
        lasts = sessions * steps * seconds / requests * random.uniform(0.1, 0.7)
        parts.append(Lifted(limit, lasts))
    elif "neighbour" in quirks and kind is not ConcurrencyLimit:
        parts.append(Neighbour(limit, seconds / requests * random.uniform(2, 6), random))
    else:
        parts.append(limit)
    name = ", ".join([kind.__name__, *quirks])
    return name, Case(work, Stacked(parts), limit if limit is parts[-1] else None)


QUIRKS = [
    "announced",
    "charged",
    "cache",
    "max_tokens",
    "503",
    "noise",
    "stray",
    "pool",
    "lifted",
    "broken sessions",
    "cap as well",
    "neighbour",
    "off the clock",
]
