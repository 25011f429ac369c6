"""The cost of one decision through the first-party chain, and memory over a million events."""

import asyncio
import gc
import tempfile
import time
import tracemalloc
from pathlib import Path
from statistics import median

from attrs import evolve

from dsh_hooks import (
    Failure,
    Host,
    Outcome,
    Request,
    RequestConfig,
    RetryPolicy,
    Session,
    SessionEvent,
    TurnEnd,
)
from dsh_hooks.host.loading import installed
from dsh_hooks.testing import MemoryHarness, Provider
from support import ALL

FAILURES = [Failure("SERVER"), Failure("RATE_LIMIT"), Failure("STREAM_CLOSED")]
POLICY = RetryPolicy()
CONFIG = RequestConfig("provider", "model")
DECISIONS = 30_000
EVENTS = 1_000_000


def new_host(folder):
    plugins = {name: installed()[name] for name in ALL}
    return Host(MemoryHarness(Provider()), plugins, home=Path(folder))


def request(number):
    return Request(f"r{number}", Session(f"s{number}"), "provider", "model", 1, 1, 9000, 4000)


async def decision_microseconds(sessions):
    with tempfile.TemporaryDirectory() as folder:
        async with new_host(folder) as host:
            requests = [request(number) for number in range(sessions)]
            for each in requests:
                await host.admit_request(each)
            for number, each in enumerate(requests):
                host.request_finished(each, Outcome(FAILURES[number % 3]))
            times = []
            for number in range(DECISIONS):
                asked = (
                    evolve(requests[number % sessions], step=number),
                    FAILURES[number % 3],
                    POLICY,
                )
                began = time.perf_counter()
                decision = await host.decide(*asked)
                times.append(time.perf_counter() - began)
                assert decision is not None
    return [median(times[kind::3]) * 1e6 for kind in range(3)]


async def one_session(host, number):
    """Seven events, from a session's first message to its closing."""
    each, failure = request(number), FAILURES[number % 3]
    host.session_event(each.session, SessionEvent("turn-started"))
    host.agent_request(each.session, CONFIG)
    host.request_finished(each, Outcome(failure))
    await host.decide(each, failure, POLICY)
    host.request_finished(each, Outcome(input_tokens=9000))
    host.turn_end(each.session, TurnEnd("completed"))
    host.session_event(each.session, SessionEvent("closed"))
    await asyncio.sleep(0)


async def kilobytes_in_use():
    marks, sessions = [], EVENTS // 7
    with tempfile.TemporaryDirectory() as folder:
        async with new_host(folder) as host:
            tracemalloc.start()
            for number in range(1, sessions + 1):
                await one_session(host, number)
                if number % (sessions // 4) == 0:
                    gc.collect()
                    marks.append(tracemalloc.get_traced_memory()[0] / 1000)
            tracemalloc.stop()
    return marks


def main():
    few, many = (asyncio.run(decision_microseconds(sessions)) for sessions in (10, 10_000))
    for failure, small, large in zip(FAILURES, few, many, strict=True):
        print(
            f"{failure.code}: {small:.1f} µs with 10 sessions, {large:.1f} µs with 10,000 ", end=""
        )
        print(f"({large / small:.2f}x)")
    marks = ", ".join(f"{mark:.0f}" for mark in asyncio.run(kilobytes_in_use()))
    print(f"kB in use after each quarter of {EVENTS:,} events: {marks}")
