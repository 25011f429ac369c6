"""How long a migration takes on the real dsh, and whether it stalls other sessions."""

import asyncio
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from dsh_hooks.signals import Migrated
from dsh_hooks.testing import file_task
from dsh_hooks.testing.real import DshRig
from support import ALL, limit_above_first_request, scratch_machine

MIGRATIONS = 20
NO_SUMMARY = {"migrate-on-429": {"llmSummary": False}}


def refusal_to_successor():
    with scratch_machine() as machine:
        machine.cli("config", "set", "migrate-on-429.llmSummary", "false").check_returncode()
        limit_above_first_request(machine.provider, 5000)
        machine.cli("run", file_task("a", MIGRATIONS, 6000)).check_returncode()
        calls = machine.provider.calls
    gaps = [(after.at - call.at) * 1000 for call, after in pairwise(calls) if call.fault]
    print(f"refusal to the successor's first request, {len(gaps)} migrations: ", end="")
    print(f"median {median(gaps):.0f} ms, worst {max(gaps):.0f} ms")


async def migrate_and_watch(rig, session, bystander):
    """Seconds to migrate, and the longest that a question about another session took meanwhile."""
    route = next(each for each in rig.host.routes() if each.path.endswith("migrate-now"))
    began, stall = time.perf_counter(), 0
    await route.handler({"sessionId": session})
    while not rig.signals(Migrated):
        asked = time.perf_counter()
        await asyncio.sleep(0.002)
        await rig.harness.inspect(bystander)
        stall = max(stall, time.perf_counter() - asked)
    return time.perf_counter() - began, stall


def handoff_from(events):
    with tempfile.TemporaryDirectory() as folder:
        rig = DshRig(Path(folder, "home"))
        grower = {"id": "grower", "name": str(Path(__file__).with_name("long-history.mjs"))}
        rig.patch.append({"insert": [grower]})
        try:
            rig.start(*ALL, settings=NO_SUMMARY)
            bystander, session = rig.run().session_id, rig.run(f"Grow by {events}").session_id
            assert len(rig.session_events) > events
            rig.session_events.clear()
            rig.advance(100)  # dsh is still storing the log.
            return rig.wait(migrate_and_watch(rig, session, bystander))
        finally:
            rig.close()


def main():
    refusal_to_successor()
    first = None
    for events in (10_000, 100_000):
        seconds, stall = handoff_from(events)
        first = first or seconds
        print(f"migration from {events:,} events: {seconds * 1000:.0f} ms ", end="")
        print(f"({seconds / first:.1f}x); longest stall of another session {stall * 1000:.0f} ms")
