"""How much of what a real agent went on to use is left after a size failure, on the real dsh.

`python tests/benchmarks needs FOLDER`. docs/handoffs.md says what the folder holds.
"""

import shutil
import tempfile
from pathlib import Path
from statistics import mean

from dsh_hooks.signals import Migrated
from dsh_hooks.testing import Answer, Limit, SizeLimit
from dsh_hooks.testing.real import DshRig
from replay import allow_replay, archive_text, go_on, replay, steps_of, transcripts

LIMIT = 24_000
BYTES_BEFORE_A_CUT = 100_800


def archived_share(history, home):
    """The bytes of tool output that are in lines which the archive has."""
    archive = archive_text(home)
    whole_lines, flowing = set(archive.split("\n")), " ".join(archive.split())
    lines = [line for e in history if e["kind"] == "result" for line in e["text"].split("\n")]
    found = (line for line in lines if line in whole_lines or " ".join(line.split()) in flowing)
    return sum(map(len, found)) / sum(map(len, lines))


def after_the_limit(rig, history):
    """The first request that gets through once the limit applies, and the remedy."""
    steps = steps_of(history)
    rig.provider.limit = Limit()
    session = replay(rig, steps[0]["said"].pop(0), steps)
    rig.provider.limit = SizeLimit(LIMIT)
    rig.events.clear()
    assert go_on(rig, session).finished
    return rig.provider.calls[-1], "handoff" if rig.signals(Migrated) else "trim"


def measure(rig, needs, recorded):
    for name, cwd, entries in recorded:
        for cut in needs.cuts(entries, BYTES_BEFORE_A_CUT):
            wanted, history = needs.needs(entries, cut, cwd), entries[:cut]
            if not wanted:
                continue
            request, remedy = after_the_limit(rig, history)
            ours = needs.share(wanted, request.conversation, cwd)
            peer = needs.masked(history, needs.size(request.conversation))
            row = ours, needs.share(wanted, peer, cwd), request.tokens / LIMIT
            row += (archived_share(history, rig.home),)
            print(f"{name:20} {cut:5} {remedy:8}", *(f"{each:7.1%}" for each in row), flush=True)
            shutil.rmtree(rig.home / "migrations/archive")
            yield row


def main():
    needs, recorded = transcripts()
    if not recorded:
        return
    print(f"{'transcript':20} {'cut':>5} {'remedy':8}   needs  masked of limit archived")
    with tempfile.TemporaryDirectory() as folder:
        rig = DshRig(Path(folder, "home"))
        allow_replay(rig)
        rig.provider.model = lambda call: Answer("Let me look.")
        try:
            rig.start(
                "migrate-on-429", "reconnect", settings={"migrate-on-429": {"llmSummary": False}}
            )
            ours, masked, filled, archived = zip(*measure(rig, needs, recorded), strict=True)
        finally:
            rig.close()
    fewer = (1 - mean(masked)) / max(1 - mean(ours), 1e-9)
    print(
        f"needs kept: {mean(ours):.1%}; by masking: {mean(masked):.1%}; {fewer:.1f}x fewer missed"
    )
    print(f"largest request: {max(filled):.1%} of the limit; least archived: {min(archived):.1%}")
