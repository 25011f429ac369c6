"""Recorded histories, for tests and benchmarks that need a session with a past."""

import gzip
import json
import sys
from importlib import import_module
from pathlib import Path
from uuid import uuid4

from dsh_hooks import Entry, Message
from dsh_hooks.signals import Migrated
from dsh_hooks.testing.real import DshRig

REPLAYED = ("user", "assistant", "call", "result")


def step(text="", *calls, said=()):
    """One answer of the model, after what the user `said`."""
    return {"said": list(said), "text": text, "calls": list(calls)}


def call(name, result="", failed=False, **arguments):
    return {"name": name, "arguments": arguments, "result": result, "failed": failed}


def steps_of(entries):
    """A transcript's entries as steps. Messages at its end get a step with no answer."""
    steps, said, calls = [], [], {}
    for entry in entries:
        if entry["kind"] == "user":
            said.append(entry["text"])
        elif entry["kind"] == "assistant":
            steps.append(step(entry["text"], said=said))
            said = []
        elif entry["kind"] == "call":
            calls[entry["id"]] = call(entry["text"]) | {"arguments": entry["arguments"]}
            steps[-1]["calls"].append(calls[entry["id"]])
        elif entry["id"] in calls:
            calls[entry["id"]].update(result=entry["text"], failed=entry.get("failed", False))
    return steps + [step(said=said)] * bool(said)


def allow_replay(rig):
    """Call it before `rig.start`."""
    if isinstance(rig, DshRig):
        plugin, config = str(Path(__file__).with_suffix(".mjs")), {"folder": str(rig.home)}
        rig.patch.append({"insert": [{"id": "replay", "name": plugin, "config": config}]})


def replay(rig, task, steps):
    """A new, idle session with this past. The model must answer `task` with no tool call."""
    session_id = f"replayed-{uuid4().hex[:8]}"
    if isinstance(rig, DshRig):
        (rig.home / f"{session_id}.json").write_text(json.dumps(steps))
    rig.wait(rig.open_session(session_id))
    rig.wait(rig.follow(rig.send(task, session_id)))
    if not isinstance(rig, DshRig):
        entries = rig.harness.get(session_id).entries
        for each in steps:
            entries += [Entry("user", words) for words in each["said"]]
            entries += [Entry("assistant", each["text"])] * bool(each["text"] or each["calls"])
            for made in each["calls"]:
                name = f"call-{len(entries)}"
                entries.append(Entry("call", made["name"], name, made["arguments"]))
                entries.append(Entry("result", made["result"], name, failed=made["failed"]))
    return session_id


def go_on(rig, session_id):
    """Start the session's next request, with no words of the user's, and follow it to its end."""
    rig.wait(rig.harness.send(session_id, Message("continue")))
    return rig.finish(session_id)


def migrate_now(rig, session_id):
    """Press Migrate, and give the id of the session that has the task once all is quiet."""
    route = next(each for each in rig.host.routes() if each.path.endswith("migrate-now"))
    before = len(rig.signals(Migrated))
    assert rig.wait(route.handler({"sessionId": session_id})).status == 200
    rig.until(lambda: len(rig.signals(Migrated)) > before)
    return rig.finish(rig.signals(Migrated)[-1].successor_id).session_id


def archive_text(home):
    files = sorted(home.glob("migrations/archive/*/*.txt"))
    return "".join(file.read_text("utf-8") for file in files)


def transcripts():
    """The measure of needs, and each transcript in the folder that a benchmark was given."""
    if len(sys.argv) < 2:
        print("Skipped: this needs a folder of transcripts. See docs/handoffs.md.")
        return None, []
    sys.dont_write_bytecode = True
    sys.path += sys.argv[1:]
    found = []
    for file in sorted(Path(sys.argv[1]).glob("*.json.gz")):
        recorded = json.loads(gzip.decompress(file.read_bytes()))
        entries = [entry for entry in recorded["entries"] if entry["kind"] in REPLAYED]
        found.append((file.name.removesuffix(".json.gz"), recorded["cwd"], entries))
    return import_module("needs"), found
