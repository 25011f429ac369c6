"""Many sessions on one simulated provider, under our plugins or a peer, on the virtual clock."""

import asyncio
import math
from contextlib import AsyncExitStack
from itertools import starmap
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from attrs import evolve, frozen

from dsh_hooks import (
    Host,
    LocalSession,
    Message,
    RequestConfig,
    RequestFailed,
    Retry,
    RetryPolicy,
    Session,
    hookimpl,
)
from dsh_hooks.host.loading import installed
from dsh_hooks.testing import (
    Answer,
    ConcurrencyLimit,
    FixedWindow,
    MemoryHarness,
    Provider,
    TokenBucket,
    VirtualClock,
)

PATIENCE = 30 * 86_400
ROUND_TRIP = (0.02, 0.08)


class Tenacity:
    """tenacity's `wait_random_exponential(max=60)`, with no limit on attempts."""

    def __init__(self, context):
        import random

        from tenacity import wait_random_exponential

        random.seed(context.random.random())  # tenacity draws from the global generator.
        self._wait = wait_random_exponential(max=60)

    @hookimpl
    def agent_request_error(self, retries):
        return Retry(self._wait(SimpleNamespace(attempt_number=sum(retries.values()) + 1)))


def contenders():
    """Each name's plugins, settings and provider policy."""
    ours = {name: installed()[name] for name in ("coordinator", "migrate-on-429", "reconnect")}
    return {
        "stock": ({}, {}, RetryPolicy()),
        "always": ({}, {}, RetryPolicy("always")),
        "tenacity": ({"tenacity": Tenacity}, {}, None),
        "pacing off": (ours, {"coordinator": {"pacing": False}}, RetryPolicy()),
        "dsh-hooks": (ours, {}, RetryPolicy()),
    }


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


@frozen
class Run:
    calls: list
    began: float
    seconds: float
    finished: int

    @property
    def accepted(self):
        return [call for call in self.calls if call.fault is None]

    def lags(self, recovery):
        """How long after `recovery` seconds each session first got an answer under way."""
        first = {}
        for call in self.accepted:
            if call.at >= self.began + recovery:
                first.setdefault(call.session_id, call.at - self.began - recovery)
        return list(first.values())

    @property
    def refusals(self):
        return len(self.calls) - len(self.accepted)


class Agents(MemoryHarness):
    """Sessions whose requests have planned sizes and no text, so that long runs are quick."""

    def __init__(self, provider, policy, random, failure_time):
        super().__init__(provider, policy)
        self.plans = {}
        self._random = random
        self._failure_time = failure_time

    async def run_turn(self, local):
        plan = self.plans.get(local.session.id, [])
        while plan and len(self.provider.calls) < self.provider.max_requests:
            request = evolve(self.new_request(local, local.config), step=len(plan), tokens=plan[0])
            request = evolve(request, history_tokens=request.tokens // 2)
            try:
                await self._ask(request, "", "")
                plan.pop(0)
            except RequestFailed as error:
                if not await self.host.agent_request_error(request, error.failure, self.policy):
                    raise

    async def _send(self, request, call):
        await self.host.clock.sleep(self._random.uniform(*ROUND_TRIP) / 2)
        answer = await super()._send(request, call)
        if call.fault and self._failure_time:
            await self.host.clock.sleep(self._failure_time * self._random.lognormvariate(0, 0.6))
        await self.host.clock.sleep(self._random.uniform(*ROUND_TRIP) / 2)
        return answer


def plans(work: Work, seed: int) -> list[list[int]]:
    random = Random(f"sizes {seed}")
    made = []
    for _ in range(work.sessions):
        size, sizes = work.tokens * random.uniform(0.6, 1.4), []
        for _ in range(work.steps):
            sizes.append(round(size))
            size += work.growth * random.expovariate(1)
        made.append(sizes)
    return made


def run(contender, work, limit, seed, *, rule=None, processes=1, settings=None) -> Run:
    """`rule(seconds)` may give a fault for a request that arrives so long after the start.

    With several `processes`, each has a host of its own and a part of the sessions.
    """
    plugins, config, policy = contenders()[contender]
    config = {"coordinator": settings} if settings else config
    random = Random(f"times {seed}")
    clock = VirtualClock(1_800_000_000 + random.uniform(0, 60))
    began = clock.now()
    provider = Provider(
        clock,
        model=lambda call: Answer("ok"),
        rule=rule and (lambda call: rule(call.at - began)),
        limit=limit,
        latency=lambda call: work.latency * random.lognormvariate(-0.125, 0.5),
        max_requests=work.sessions * work.steps * 40 + 5000,
    )
    harnesses = [Agents(provider, policy, random, work.failure_time) for _ in range(processes)]
    faults = []

    async def session(number, plan):
        name, agents = f"s{number}", harnesses[number % processes]
        await clock.sleep(random.uniform(0, work.stagger))
        agents.plans[name] = plan
        agents.open(LocalSession(Session(name), RequestConfig("provider", "model")))
        await agents.send(name, Message("Work.", name))
        await agents.follow(name)
        return not plan

    async def everyone(home):
        async with AsyncExitStack() as stack, clock.timeout(PATIENCE):
            for number, agents in enumerate(harnesses):
                options = {"home": home, "config": config, "clock": clock, "faults": faults}
                agents.host = Host(agents, plugins, random=Random(seed + number), **options)
                await stack.enter_async_context(agents.host)
            tasks = starmap(session, enumerate(plans(work, seed)))
            return sum(await asyncio.gather(*tasks)), clock.now() - began

    with TemporaryDirectory() as home, asyncio.Runner(loop_factory=lambda: clock.loop) as runner:
        finished, seconds = runner.run(everyone(Path(home)))
    if faults:
        raise faults[0]
    return Run(provider.calls, began, seconds, finished)


def floor(result: Run, work: Work, limit) -> float:
    """The least time that the limit needs for the accepted work, or the sessions' own if more."""
    accepted = result.accepted
    if isinstance(limit, ConcurrencyLimit):
        needed = len(accepted) * work.latency / limit.limit
    else:
        total = sum(map(limit.cost, accepted))
        periods = (total - limit.capacity) / limit.limit
        needed = (periods if isinstance(limit, TokenBucket) else math.ceil(periods)) * limit.seconds
        if isinstance(limit, FixedWindow):  # The first window was already under way.
            needed -= (result.began - limit.offset) % limit.seconds
    return max(needed, len(accepted) / work.sessions * work.latency)
