"""How long a migration takes on the real dsh, and whether it stalls other sessions."""

import asyncio
import gc
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from random import Random
from statistics import median

from dsh_hooks.signals import Migrated
from dsh_hooks.testing import file_task
from dsh_hooks.testing.real import DshRig
from replay import allow_replay, archive_text, call, replay, step
from support import ALL, limit_above_first_request, scratch_machine

MIGRATIONS = 20
NO_SUMMARY = {"migrate-on-429": {"llmSummary": False}}


def refusal_to_successor():
    with scratch_machine() as machine:
        machine.cli("config", "set", "migrate-on-429.llmSummary", "false").check_returncode()
        limit_above_first_request(machine.provider, 5000)
        machine.cli("run", file_task("a", MIGRATIONS, 6000)).check_returncode()
        calls = [each for each in machine.provider.calls if each.working]
    gaps = [(b.at - a.at) * 1000 for a, b in pairwise(calls) if a.session_id != b.session_id]
    print(f"refusal to the successor's first request, {len(gaps)} migrations: ", end="")
    print(f"median {median(gaps):.0f} ms, worst {max(gaps):.0f} ms")


async def migrate_and_watch(rig, session, bystander):
    """Seconds to the successor and to the whole archive, and the slowest answer about another."""
    route = next(each for each in rig.host.routes() if each.path.endswith("migrate-now"))
    began, started, stall = time.perf_counter(), None, 0
    await route.handler({"sessionId": session})
    while started is None or any(rig.home.glob("migrations/archive/*.unfinished")):
        if started is None and rig.signals(Migrated):
            started = time.perf_counter() - began
        asked = time.perf_counter()
        await asyncio.sleep(0.002)
        await rig.harness.inspect(bystander)
        stall = max(stall, time.perf_counter() - asked)
    return started, time.perf_counter() - began, stall


def long_history(events):
    """Five events a step, with results of 2.4 kB on average, as in real transcripts."""
    chance = Random(0)
    for number in range(events // 5):
        names = [f"value_{chance.randrange(5000)}" for _ in range(chance.choice((3, 10, 40, 140)))]
        source = (
            f"{at}:     {name} = load(path, retries={at})  # checked"
            for at, name in enumerate(names)
        )
        read = call("read", "\n".join(source), file_path=f"src/module_{number}.py")
        yield step(f"Step {number}: {'reading on. ' * 10}", read)


async def read_a_little(rig, session):
    """A reading waits until dsh has stored the log, which it would have done long ago."""
    async for _ in rig.harness.history(session, ends=1):
        pass


def handoff_from(events):
    with tempfile.TemporaryDirectory() as folder:
        rig = DshRig(Path(folder, "home"))
        allow_replay(rig)
        try:
            rig.start(*ALL, settings=NO_SUMMARY)
            bystander = rig.run().session_id
            session = replay(rig, "Read everything.", list(long_history(events)))
            assert len(rig.session_events) > events
            rig.session_events.clear()
            rig.wait(read_a_little(rig, session))
            gc.collect()
            figures = rig.wait(migrate_and_watch(rig, session, bystander))
            assert archive_text(rig.home).count(" result\n") == events // 5
            return figures
        finally:
            rig.close()


def main():
    refusal_to_successor()
    for events in (10_000, 100_000):
        started, archived, stall = handoff_from(events)
        print(
            f"from {events:,} events: the successor starts after {started * 1000:.0f} ms, "
            f"the archive is whole after {archived:.1f} s; "
            f"longest stall of another session {stall * 1000:.0f} ms"
        )
