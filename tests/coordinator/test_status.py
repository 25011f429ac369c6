import json
import time

from dsh_hooks.signals import Migrated
from dsh_hooks.testing import SizeLimit, TokenBucket, file_task
from support import ALL, status


def test_status_with_nothing_to_show_says_so_and_writes_nothing(tmp_path):
    assert status().stdout.count("(none)") == 4
    assert not (tmp_path / "dsh-home").exists()


def test_status_shows_what_a_running_process_knows(rig, monkeypatch):
    monkeypatch.setattr(time, "time", rig.clock.now)
    rig.start(*ALL).provider.limit = SizeLimit(20_000)
    assert rig.run(file_task("large", 5, 4000)).finished
    rig.advance(400)
    rig.provider.limit = TokenBucket(60_000)
    sessions = [rig.send(file_task(name, 30, 50)) for name in "abcdef"]
    rig.advance(400)
    shown = json.loads(status("--json").stdout)
    (limit,) = shown["routes"][0]["limits"]
    assert 55_000 < limit["limit"] < 65_000
    assert len({each["session"] for each in shown["waitingSessions"]} & set(sessions)) >= 5
    text = status().stdout
    assert f"{limit['limit']:,} tokens in 60 s (learned)" in text
    assert f"session-1 -> {rig.signals(Migrated)[0].successor_id}" in text


def test_status_names_a_store_that_cannot_be_read(rig):
    (rig.home / "dsh-hooks-coordinator.sqlite").write_text("junk" * 100)
    assert "not a database" in status().stderr
