"""Many sessions on one simulated provider, under our plugins or a peer, on the virtual clock."""

import asyncio
import math
from collections import defaultdict
from contextlib import AsyncExitStack
from itertools import cycle
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from attrs import evolve, frozen

from benchmarks.providers import MAX_TOKENS, OUTPUT_TOKENS, Work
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
class Run:
    calls: list
    began: float
    seconds: float
    finished: int

    @property
    def accepted(self):
        return [call for call in self.calls if call.working and call.answer]

    def lags(self, recovery):
        """How long after `recovery` seconds each session first got an answer under way."""
        first = {}
        for call in self.accepted:
            if call.at >= self.began + recovery:
                first.setdefault(call.session_id, call.at - self.began - recovery)
        return list(first.values())

    @property
    def refusals(self):
        """The failed requests, probes included, but not those of sessions that always fail."""
        failed = (call for call in self.calls if call.fault)
        return sum(not (call.session_id or "").startswith("broken") for call in failed)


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


def run(contender, work, limit, seed, *, rule=None, processes=1, settings=None) -> Run:
    """`rule(seconds)` may give a fault for a request that arrives so long after the start.

    With several `processes`, each has a host of its own and a part of the sessions.
    """
    plugins, config, policy = contenders()[contender]
    config = {"coordinator": settings} if settings else config
    random = Random(f"times {seed}")
    clock = VirtualClock(1_800_000_000 + random.uniform(0, 60))
    began = clock.now()
    plans = work.plans(seed)

    def luck(call):
        """A step's answer is the same under every policy, however often it is refused."""
        return Random(f"{seed} {call.session_id} {len(plans.get(call.session_id, ()))}")

    def before_the_limit(call):
        call.output_tokens = round(OUTPUT_TOKENS * luck(call).uniform(0.2, 1.8)) * call.working
        return rule and rule(call.at - began)

    provider = Provider(
        clock,
        model=lambda call: Answer("ok"),
        rule=before_the_limit,
        limit=limit,
        latency=lambda call: work.latency * luck(call).lognormvariate(-0.125, 0.5),
        max_requests=work.sessions * work.steps * 40 + 5000 * (1 + work.broken),
    )
    harnesses = [Agents(provider, policy, random, work.failure_time) for _ in range(processes)]
    faults = []

    async def session(name, agents):
        await clock.sleep(Random(f"{seed} {name}").uniform(0, work.stagger))
        agents.plans[name] = plans[name]
        config = RequestConfig("provider", "model", max_tokens=MAX_TOKENS)
        agents.open(LocalSession(Session(name), config))
        await agents.send(name, Message("Work.", name))
        await agents.follow(name)
        return not plans[name]

    async def everyone(home):
        async with AsyncExitStack() as stack, clock.timeout(PATIENCE):
            for number, agents in enumerate(harnesses):
                options = {"home": home, "config": config, "clock": clock, "faults": faults}
                agents.host = Host(agents, plugins, random=Random(seed + number), **options)
                await stack.enter_async_context(agents.host)
            homes = dict(zip(plans, cycle(harnesses)))
            tasks = [asyncio.create_task(session(*each)) for each in homes.items()]
            finished = sum(await asyncio.gather(*tasks[: work.sessions]))
            seconds = clock.now() - began
            for name in list(plans)[work.sessions :]:
                await homes[name].cancel(name)
            return finished, seconds

    with TemporaryDirectory() as home, asyncio.Runner(loop_factory=lambda: clock.loop) as runner:
        finished, seconds = runner.run(everyone(Path(home)))
    if faults:
        raise faults[0]
    return Run(provider.calls, began, seconds, finished)


def floor(result: Run, work: Work, limit) -> float:
    """The least time that the limit needs for the accepted work, or the sessions' own if more."""
    accepted = result.accepted
    answering = defaultdict(float)
    for call in accepted:
        answering[call.session_id] += call.ended_at - call.at
    if isinstance(limit, ConcurrencyLimit):
        needed = sum(answering.values()) / limit.limit
    else:
        periods = (sum(map(limit.cost, accepted)) - limit.capacity) / limit.limit
        needed = (periods if isinstance(limit, TokenBucket) else math.ceil(periods)) * limit.seconds
        if isinstance(limit, FixedWindow):  # The first window was already under way.
            needed -= (result.began - limit.offset) % limit.seconds
    return max(needed, *answering.values())
