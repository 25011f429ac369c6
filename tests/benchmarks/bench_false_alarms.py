"""Real transcripts replayed through the watchdog, which should find nothing wrong with them."""

import tempfile
from collections import deque
from pathlib import Path

from attrs import evolve

from dsh_hooks.signals import GaveUp, Remedied, Waiting
from dsh_hooks.testing import Answer, ToolCall
from dsh_hooks.testing.rig import MemoryRig
from replay import steps_of, transcripts


def alarms(steps, home):
    """Each answer comes at 100 characters a second."""
    rig, left, calls = MemoryRig(home), deque(steps), deque()

    def model(_):
        step = left.popleft() if left else {"text": "Done.", "calls": []}
        calls.extend(step["calls"])
        tools = tuple(ToolCall(each["name"], each["arguments"]) for each in step["calls"])
        return Answer(step["text"], tools, chunk_size=100, chunk_seconds=1)

    async def run_tool(_):
        return calls[0]["result"]

    rig.start("watchdog").provider.model = model
    rig.harness.run_tool, checks = run_tool, rig.host.answers
    # The in-memory harness has no tools that fail.
    report = checks.tool_finished
    checks.tool_finished = lambda session, use: report(
        session, evolve(use, failed=calls.popleft()["failed"])
    )
    session = None
    while left:
        session = rig.wait(rig.follow(rig.send("Go on.", session)))
    rig.close()
    return [each for each in rig.events if isinstance(each, Waiting | Remedied | GaveUp)]


def main():
    for name, _, entries in transcripts()[1]:
        steps = [step for step in steps_of(entries) if step["text"].strip() or step["calls"]]
        with tempfile.TemporaryDirectory() as home:
            found = alarms(steps, Path(home))
        last = sum(not step["calls"] for step in steps)
        calls = sum(len(step["calls"]) for step in steps)
        print(f"{name}: {len(steps)} answers, {last} that end a turn, {calls} tool calls; ", end="")
        print(f"{len(found)} alarms", *found, sep="\n  ")
