"""The HTTP API of a real `dsh web`."""

import json

import psutil
import pytest

from dsh_hooks.testing import Status, file_task
from support import eventually
from web.dsh_web import LONG

pytestmark = pytest.mark.xdist_group("web")
GETS = [
    *(f"dsh-hooks/{route}" for route in ("activity", "recoveries", "status", "settings")),
    *(f"migrate-on-429/{route}" for route in ("state", "handoff")),
    "sample/echo",
]
MIGRATION_POSTS = ("toggle", "toggle-quick", "hide-button", "set-config", "migrate-now")
POSTS = [
    *(f"dsh-hooks/{route}" for route in ("settings/save", "settings/reset", "stop", "continue")),
    *(f"migrate-on-429/{route}" for route in MIGRATION_POSTS),
    "sample/echo",
]


def fields(dsh, plugin):
    cards = {card["name"]: card for card in dsh.api("dsh-hooks/settings")["plugins"]}
    return {field["key"]: field for field in cards[plugin]["fields"]}


def test_every_route_needs_the_login_and_the_pages_own_origin(dsh):
    foreign = {"origin": "http://127.0.0.1:1"}
    for path, body in [*((path, None) for path in GETS), *((path, {}) for path in POSTS)]:
        assert dsh.request(path, body, opener=dsh.anonymous)[0] == 401, path
        assert dsh.request(path, body, headers=foreign)[0] == 403, path
        # dsh refuses unknown paths in the same way, so check that this one is ours.
        assert dsh.request(path, None if body is not None else b"[]")[1] != "not found", path
    assert dsh.saved("migrate-on-429") == {}


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"hidden": tru', 400, "not JSON"),
        (b"\xff\xfe\xfa", 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        (b"[true]", 400, "must be a JSON object"),
        (b'{"hidden": true, "padding": "%s"}' % (b"x" * 3_000_000), 413, "larger than"),
    ],
    ids=["cut", "binary", "deep", "list", "oversized"],
)
def test_a_bad_body_is_refused_and_changes_nothing(dsh, body, status, cause):
    for path in POSTS:
        got, answer = dsh.request(path, body)
        assert (got, answer["ok"]) == (status, False), path
        assert cause in answer["error"]
    assert dsh.saved("migrate-on-429") == {}


def test_a_wrong_method_is_told_the_right_one(dsh):
    refusal = {"ok": False, "error": "this route takes POST"}
    assert dsh.request("migrate-on-429/toggle") == (405, refusal)


def test_a_plugins_routes_come_and_go_with_it(dsh):
    assert dsh.api("sample/echo?q=%E4%BD%A0+a") == {"given": {"q": "你 a"}, "greeting": "hello"}
    dsh.save("dsh-hooks", disabled="sample")
    assert dsh.request("sample/echo")[0] == 404
    assert "sample" not in [card["name"] for card in dsh.api("dsh-hooks/settings")["plugins"]]
    dsh.save("dsh-hooks", disabled=[])
    assert dsh.api("sample/echo", {"n": 1})["given"] == {"n": 1}


def test_routes_answer_503_until_the_host_is_back(dsh):
    children = psutil.Process(dsh.process.pid).children(recursive=True)
    [host] = [child for child in children if "dsh_hooks.dsh" in child.cmdline()]
    host.kill()
    down = {"ok": False, "error": "the Python host is not running"}
    assert dsh.request("migrate-on-429/state") == (503, down)
    eventually(lambda: dsh.request("migrate-on-429/state")[0] == 200)


def test_the_state_has_the_documented_shape(dsh):
    session = dsh.new_session("shape")
    dsh.prompt(session, "hello")
    dsh.finished(session)
    state = dsh.api("migrate-on-429/state")
    assert (state["activeSessionId"], state["maxFailures"]) == (session, 3)
    assert (state["maxRequest429s"], state["globalCooldownMs"]) == (6, 60_000)
    idle = {"turnStreak": 0, "request429s": 0, "migrating": False}
    assert state["bySession"][session] == idle | {
        "migrated": False,
        "migratedTo": None,
        "taskAt": session,
    }
    assert {"active", "until", "cooldownMs", "inflight", "lastMigrationAt"} <= {
        *state["globalCooldown"]
    }


def test_the_switches_and_set_config_answer_as_documented(dsh):
    assert dsh.api("migrate-on-429/toggle", b"") == {"enabled": False}
    assert dsh.request("migrate-on-429/migrate-now", {})[0] == 400
    assert dsh.api("migrate-on-429/toggle-quick", {}) == {"quickOn": False}
    assert dsh.api("migrate-on-429/hide-button", {"hidden": True}) == {"buttonHidden": True}
    values = {"migrateThreshold": 5, "globalCooldownMs": 9000}
    assert dsh.api("migrate-on-429/set-config", values).items() >= {"ok": True, **values}.items()
    status, answer = dsh.request(
        "migrate-on-429/set-config", {"migrateThreshold": 7, "windowMs": 1}
    )
    assert (status, answer["ok"]) == (400, False)
    assert answer["errors"] == ["windowMs: must be a whole number from 30000 to 3600000"]
    switches = {"enabled": False, "quickOn": False, "buttonHidden": True}
    assert dsh.saved("migrate-on-429") == switches | values


def test_migrate_now_refuses_what_it_cannot_do(dsh):
    def migrate(session):
        return dsh.request("migrate-on-429/migrate-now", {"sessionId": session})

    first, second = dsh.new_session("refusals"), dsh.new_session("refusals")
    for session in (first, second):
        dsh.prompt(session, file_task("refused", *LONG) if session == first else "hello")
        dsh.finished(session)
    dsh.slow_summaries(2)
    assert migrate("session-nobody")[0] == 404
    assert migrate(first) == (200, {"ok": True, "sessionId": first})
    assert (migrate(first)[0], migrate(second)[0]) == (409, 409)
    dsh.successor_of(first)
    assert migrate(first)[0] == 409


def test_a_switch_takes_a_value_as_often_as_it_is_sent(dsh):
    for route, key in (("toggle", "enabled"), ("toggle-quick", "quickOn")):
        for value in (True, False, False, True):
            assert dsh.api(f"migrate-on-429/{route}", {key: value}) == {key: value}
        assert dsh.request(f"migrate-on-429/{route}", {key: "perhaps"})[0] == 400


def test_a_refusal_is_in_the_first_language_that_the_request_accepts(dsh):
    body = {"plugin": "sample", "values": {"tone": "shrill"}}
    for language, words in (
        ("zh-CN,en", "必须是以下之一：calm、loud"),
        ("en,zh", "must be one of calm, loud"),
    ):
        headers = {"accept-language": language}
        assert dsh.request("dsh-hooks/settings/save", body, headers=headers)[1]["fields"] == {
            "tone": words
        }


def test_a_secret_can_be_saved_but_never_read(dsh):
    answer = dsh.save("sample", token="open sesame")
    assert dsh.saved("sample") == {"token": "open sesame"}
    assert "sesame" not in json.dumps([answer, dsh.api("dsh-hooks/settings")])
    assert fields(dsh, "sample")["token"]["value"] == "[redacted]"


def test_a_save_is_whole_or_nothing(dsh):
    body = {"plugin": "sample", "values": {"greeting": "hi", "tone": "shrill"}}
    status, answer = dsh.request("dsh-hooks/settings/save", body)
    assert (status, answer["fields"]) == (400, {"tone": "must be one of calm, loud"})
    for body in ({"values": {}}, {"plugin": "nobody", "values": {}}, {"plugin": "sample"}):
        assert dsh.request("dsh-hooks/settings/save", body)[0] == 400
    assert dsh.saved("sample") == {}


def test_a_change_from_the_command_line_reaches_the_running_dsh(dsh):
    assert dsh.machine.cli("config", "set", "sample.greeting", "你好").returncode == 0
    assert dsh.api("sample/echo")["greeting"] == "你好"
    assert fields(dsh, "sample")["greeting"]["source"] == "saved"
    dsh.api("dsh-hooks/settings/reset", {"plugin": "sample", "key": "greeting"})
    assert dsh.api("sample/echo")["greeting"] == "hello"


def test_a_run_of_retries_is_one_recovery_and_holds_no_key(dsh):
    key = dsh.machine.environment["DEEPSEEK_API_KEY"]
    dsh.provider.script(*[Status(503, f"busy for {key}", {"retry-after-ms": "20"})] * 2)
    session = dsh.new_session("retries")
    dsh.prompt(session, file_task("retried", 1))
    dsh.finished(session)
    recoveries = dsh.api("dsh-hooks/recoveries")["recoveries"]
    [entry] = [each for each in recoveries if each.get("sessionId") == session]
    assert (entry["kind"], entry["count"], entry["code"]) == ("retry", 2, "SERVER")
    assert entry["outcome"] == "recovered"
    assert entry["cause"] == "busy for [redacted]"
