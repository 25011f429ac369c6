import asyncio
import json
import signal
import sqlite3
import sys
from contextlib import closing

import pytest

from benchmarks.fleet import Work, floor, run
from dsh_coordinator import Coordinator
from dsh_hooks import Action, Host, Outcome, Request, Session, SettingsError
from dsh_hooks.testing import (
    ConcurrencyLimit,
    MemoryHarness,
    Provider,
    Status,
    TokenBucket,
    file_task,
)
from support import ALL, eventually, scratch_machine, status

ROUTE = "deepseek-official", "deepseek-v4-flash"
FILE = "dsh-hooks-coordinator.sqlite"


def host(home, clock=None, url=""):
    config = {"coordinator": {"storeUrl": url}}
    plugins = {"coordinator": Coordinator}
    return Host(MemoryHarness(Provider()), plugins, home=home, config=config, clock=clock)


def waiting_sessions():
    return json.loads(status("--json").stdout)["waitingSessions"]


def migration(name, urgent=False):
    return Action("migrate", Session(name), "p", urgent)


async def ask(host, action):
    async with host.permit(action) as objection:
        return objection


@pytest.mark.slow
def test_three_hosts_on_one_limit_behave_as_one(store_url):
    work, limit = Work(9, 10), TokenBucket(240_000, burst=60_000)
    result = run("dsh-hooks", work, limit, 1, processes=3, settings={"storeUrl": store_url})
    assert result.finished == 9
    assert result.seconds <= 1.1 * floor(result, work, limit)
    assert result.refusals <= 35  # Plain backoff meets about 200.


def test_the_mutex_and_the_cooldown_are_shared(rig, store_url):
    async def scene():
        async with (
            host(rig.home, rig.clock, store_url) as a,
            host(rig.home, rig.clock, store_url) as b,
        ):
            async with a.permit(migration("a")) as first:
                assert first is None
                await rig.clock.sleep(40)
                assert "migrating" in (await ask(b, migration("b", urgent=True))).reason
            await rig.clock.sleep(0.01)
            assert "cooldown" in (await ask(b, migration("b"))).reason
            assert await ask(b, migration("b", urgent=True)) is None

    rig.wait(scene())


@pytest.mark.parametrize(("account", "shared"), [("", True), ("another", False)])
def test_only_processes_of_one_account_share_a_providers_trouble(rig, mocker, account, shared):
    async def scene():
        async with host(rig.home, rig.clock) as other:
            mocker.patch.object(other.harness, "account", return_value=account)
            await rig.clock.sleep(2)
            status = other.status()
            return bool(status["routes"]), status["globalCooldown"]["active"]

    rig.start(*ALL).provider.rule = lambda call: Status(429)
    for name in "abc":
        rig.send(file_task(name, 1))
    rig.advance(10)
    assert rig.wait(scene()) == (shared, shared)


@pytest.mark.slow
def test_a_limit_at_one_relay_holds_nobody_at_another_of_the_same_name(machine):
    machine.provider.rule = lambda call: Status(429)
    with machine.spawn("run", "One.", "Two.") as limited, scratch_machine() as healthy:
        try:
            eventually(lambda: any(each["kind"] == "hold" for each in waiting_sessions()))
            healthy.environment["DSH_HOME"] = str(machine.home)
            done = healthy.cli("run", file_task("a", 3), file_task("b", 3))
        finally:
            limited.terminate()
    assert done.returncode == 0
    assert "waiting its turn" not in done.stderr


@pytest.mark.parametrize("content", [b"not a database" * 100, None])
def test_with_a_broken_store_a_process_carries_on_alone(rig, caplog, content):
    (rig.home / FILE).write_bytes(content) if content else (rig.home / FILE).mkdir()
    rig.start(*ALL).provider.limit = TokenBucket(30_000)
    sessions = [rig.send(file_task(name, 3)) for name in "abcd"]
    assert all(rig.finish(session).finished for session in sessions)
    assert rig.wait(ask(rig.host, migration("a", urgent=True))) is None
    assert caplog.text.count("carries on alone") == 1
    assert FILE in rig.host.status()["sharedStore"]["problem"]


def test_damaged_records_and_those_of_a_later_version_are_passed_over(rig):
    assert rig.wait(ask(rig.start("coordinator").host, migration("a"))) is None
    with closing(sqlite3.connect(rig.home / FILE)) as database, database:
        for text in ["{", "[]", '{"version": 1, "record": [1]}', '{"version": 2, "record": 0}']:
            database.execute("INSERT INTO records VALUES (?, 1e12, ?)", (text, text))
    assert rig.wait(ask(rig.host, migration("b", urgent=True))) is None
    assert rig.host.status()["sharedStore"]["problem"] is None


def test_a_record_of_version_1_is_read(rig):
    assert rig.wait(ask(rig.start("coordinator").host, migration("a"))) is None
    now = rig.clock.now()
    sent = [0, "s", now, 9, "served", now, 0, [["tokens", 90, 80, 6, None, 1]]]
    route = ["p", "m", now, None, 1, [["tokens", 90, 60, "provider"]], [[now, 9, 0]], [sent]]
    record = [7, now, now + 12, True, 0, {"q": now + 5}, [["s", "hold", "why", None]], [route]]
    record.append({"p": "", "q": ""})
    with closing(sqlite3.connect(rig.home / FILE)) as database, database:
        text = json.dumps({"version": 1, "record": record})
        database.execute("INSERT INTO records VALUES ('other', 1e12, ?)", (text,))
    assert rig.wait(ask(rig.host, migration("b", urgent=True)))
    status = rig.host.status()
    assert "q" in status["globalCooldown"]["providers"]
    assert (status["waitingSessions"][0]["pid"], status["routes"][0]["queued"]) == (7, 1)
    rig.advance(13)  # Its writer does not renew the lease, as if it had been killed.
    assert rig.wait(ask(rig.host, migration("b", urgent=True))) is None
    assert rig.host.status()["waitingSessions"] == []


def test_a_store_in_wal_mode_is_opened_whole_and_leaves_that_mode(rig):
    record = [7, rig.clock.now(), 0, False, 0, {"q": rig.clock.now() + 50}, [], [], {"q": ""}]
    with closing(sqlite3.connect(rig.home / FILE)) as database, database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("CREATE TABLE records (process TEXT PRIMARY KEY, expires REAL, record)")
        text = json.dumps({"version": 1, "record": record})
        database.execute("INSERT INTO records VALUES ('other', 1e12, ?)", (text,))
    assert (
        "cooldown"
        in rig.wait(
            ask(rig.start("coordinator").host, Action("continue", Session("a"), "q"))
        ).reason
    )
    with closing(sqlite3.connect(rig.home / FILE)) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() != ("wal",)


def test_a_store_that_cannot_be_used_is_a_problem_as_soon_as_its_url_is_saved(rig, tmp_path):
    rig.start("coordinator").advance(0.1)
    rig.host.settings.save("coordinator", {"storeUrl": f"unix://{tmp_path}/no-server"})
    rig.advance(0.1)
    assert "Redis" in str(rig.host.problems())
    rig.host.settings.save("coordinator", {"storeUrl": ""})
    rig.advance(0.1)
    assert "Redis" not in str(rig.host.problems())


def test_a_limit_that_is_inherited_and_gone_holds_nobody(rig):
    rig.start(*ALL).provider.limit = TokenBucket(3, unit="requests", announce=True)
    for name in "abcd":
        rig.send(file_task(name, 9))
    rig.advance(200)

    async def another_process():
        async with host(rig.home, rig.clock) as other:
            await rig.clock.sleep(1)
            assert other.status()["routes"]
            began = rig.clock.now()
            for number in range(20):
                request = Request(str(number), Session("new"), *ROUTE, tokens=5000)
                await other.admit_request(request)
                other.request_finished(request, Outcome())
            return rig.clock.now() - began

    assert rig.wait(another_process()) < 1


def test_a_healthy_process_writes_nothing(rig):
    assert rig.start(*ALL).run(file_task("a", 3)).finished
    rig.advance(10)
    assert not (rig.home / FILE).exists()


@pytest.mark.parametrize("url", ["http://127.0.0.1", "localhost:6379"])
def test_a_store_url_of_another_kind_is_refused(rig, url):
    with pytest.raises(SettingsError, match="redis://"):
        rig.start("coordinator").host.settings.save("coordinator", {"storeUrl": url})


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
def test_a_frozen_store_blocks_neither_the_loop_nor_a_migration(tmp_path, redis, caplog):
    async def scene():
        async with host(tmp_path, url=redis.url) as alone:
            assert await ask(alone, migration("a")) is None
            redis.process.send_signal(signal.SIGSTOP)
            asking, ticks = asyncio.create_task(ask(alone, migration("b", urgent=True))), 0
            while not asking.done():
                await asyncio.sleep(0.01)
                ticks += 1
            assert (asking.result(), ticks > 10) == (None, True)

    asyncio.run(asyncio.wait_for(scene(), 30))
    assert "carries on alone" in caplog.text
    assert redis.PASSWORD not in caplog.text


@pytest.mark.slow
def test_killing_a_process_and_then_redis_strands_nobody(machine, redis):
    (machine.home / "migrate-on-429.json").write_text(json.dumps({"storeUrl": redis.url}))
    provider = machine.provider
    provider.limit, provider.latency = ConcurrencyLimit(1), lambda call: 0.15
    runs = [machine.spawn("run", file_task(f"{p}a", 7), file_task(f"{p}b", 7)) for p in "xyz"]
    try:
        eventually(lambda: len({each["pid"] for each in waiting_sessions()}) > 1)
        runs[0].kill()
        written = len(provider.written)
        eventually(lambda: len(provider.written) >= written + 3)
        redis.kill()
        assert [each.wait(90) for each in runs[1:]] == [0, 0]
    finally:
        for each in runs:
            each.kill()
            each.communicate()
    assert {f"{name}-7.txt" for name in ("ya", "yb", "za", "zb")} <= set(provider.written)
