import json

import pytest

from dsh_hooks.dsh.http.router import answer
from dsh_hooks.testing import Status, file_task


@pytest.fixture
def call(rig):
    def call(name, body=None, **query):
        route = next(each for each in rig.host.routes() if each.path.endswith(f"429/{name}"))
        content = (
            body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        )
        reply = rig.wait(answer(route, content, query))
        return reply.status, reply.body

    return call


def test_state_has_the_documented_shape(rig, start, call):
    start("coordinator").provider.script(Status(429))
    session = rig.send("Say ok.")
    rig.advance(1)
    _, state = call("state")
    counts = {
        "turnStreak": 1,
        "request429s": 1,
        "migrating": False,
        "migrated": False,
        "migratedTo": None,
        "taskAt": session,
    }
    assert state["bySession"] == {session: counts}
    assert (state["activeSessionId"], state["maxFailures"], state["maxRequest429s"]) == (
        session,
        3,
        6,
    )
    assert (state["enabled"], state["globalCooldownMs"], state["lastMigration"]) == (
        True,
        60_000,
        None,
    )
    assert state["globalCooldown"].keys() >= {
        "active",
        "until",
        "cooldownMs",
        "inflight",
        "lastMigrationAt",
    }


def test_switches_and_settings_are_saved(rig, start, call):
    start("coordinator")
    assert call("toggle") == (200, {"enabled": False})
    assert call("toggle-quick") == (200, {"quickOn": False})
    assert call("hide-button", {"hidden": True}) == (200, {"buttonHidden": True})
    status, saved = call("set-config", {"migrateThreshold": 5, "globalCooldownMs": 9000})
    assert (status, saved["ok"], saved["migrateThreshold"], saved["globalCooldownMs"]) == (
        200,
        True,
        5,
        9000,
    )
    assert len(json.loads((rig.home / "migrate-on-429.json").read_bytes())) == 5


@pytest.mark.parametrize(
    ("name", "body", "status"),
    [
        ("set-config", {"migrateThreshold": 5, "windowMs": 1}, 400),
        ("set-config", {"enabled": False}, 400),
        ("set-config", b"{", 400),
        ("set-config", b"[" * 100_000, 400),
        ("hide-button", {}, 400),
        ("toggle", b"[]", 400),
        ("toggle", b" " * 300_000, 413),
        ("migrate-now", {"sessionId": 7}, 400),
        ("migrate-now", {"sessionId": "nobody"}, 404),
        ("migrate-now", None, 404),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_refused_and_changes_nothing(rig, start, call, name, body, status):
    start()
    refused, reply = call(name, body)
    assert (refused, reply["ok"]) == (status, False)
    assert not (rig.home / "migrate-on-429.json").exists()


@pytest.mark.parametrize("mode", ["auto", "in-place"])
@pytest.mark.harness
def test_migrate_now_hands_off_a_working_session(rig, start, call, migrations, mode):
    start(handoffMode=mode).provider.latency = lambda call: 10
    old = rig.send(file_task("a", 3))
    rig.until(lambda: len(rig.provider.calls) == 2)
    assert call("migrate-now") == (200, {"ok": True, "sessionId": old})
    rig.until(lambda: migrations() and "a-3.txt" in rig.provider.written)
    assert rig.provider.written == ["a-1.txt", "a-2.txt", "a-3.txt"]
    last = call("state")[1]["lastMigration"]
    assert (last["from"], last["to"] == old) == (old, mode == "in-place")
    assert "a-1.txt" in call("handoff", file=last["file"])[1]["text"]
    assert call("handoff", file=__file__)[0] == 404


def test_migrate_now_obeys_the_mutex_ignores_the_cooldown_and_knows_its_conflicts(
    rig, start, call, migrations
):
    start("coordinator", llmSummary=True, handoffBudgetBytes=3000)
    one, two = rig.run(file_task("a", 3, 1500)).session_id, rig.run().session_id
    rig.provider.latency = lambda call: 5
    assert call("migrate-now", {"sessionId": one})[0] == 200
    assert [call("migrate-now", {"sessionId": each})[0] for each in (one, two)] == [409, 409]
    rig.until(migrations)
    rig.advance(1)
    assert call("state")[1]["globalCooldown"]["active"]
    assert [call("migrate-now", {"sessionId": each})[0] for each in (one, two)] == [409, 200]
    call("toggle")
    assert call("migrate-now")[0] == 400
