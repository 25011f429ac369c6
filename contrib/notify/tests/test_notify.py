import json
import queue
import socket
import subprocess
import sys
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dsh_hooks import Hold, SettingsError, hookimpl
from dsh_hooks.signals import GaveUp
from dsh_hooks.testing import (
    Provider,
    ProviderServer,
    SizeLimit,
    Status,
    file_task,
    offline_environment,
)

SECRET_PATH = "/hooks/T0-very-secret"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.put(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.server.answering.wait(30)
        self.send_response(self.server.statuses.popleft() if self.server.statuses else 204)
        self.send_header("location", "/elsewhere")
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{SECRET_PATH}"
        self.posts, self.statuses, self.answering = queue.Queue(), deque(), threading.Event()
        self.answering.set()

    def events(self, count):
        events = []
        while len(events) < count:
            events += self.posts.get(timeout=20)["events"]
        return events


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()


def start(rig, url, *plugins):
    return rig.start("notify", "reconnect", *plugins, settings={"notify": {"url": url}})


def kinds_so_far(rig, receiver):
    """Messages arrive in order, so all are in once a last one is."""
    rig.host.emit(GaveUp("last", "the end"))
    events = receiver.events(1)
    while events[-1]["sessionId"] != "last":
        events += receiver.events(1)
    return [event["kind"] for event in events[:-1]]


def warning(caplog):
    for _ in range(2000):
        if found := [each.message for each in caplog.records if each.name == "dsh_hooks.notify"]:
            return found[0]
        threading.Event().wait(0.01)
    raise AssertionError("nothing was logged")


def test_nothing_is_sent_or_kept_until_there_is_a_url(rig, receiver):
    start(rig, "").provider.script(Status(429, headers={"retry-after": "900"}), Status(401))
    assert not rig.run().finished
    rig.host.settings.save("notify", {"url": receiver.url})
    assert kinds_so_far(rig, receiver) == []


def test_a_migration_is_posted(rig, receiver):
    start(rig, receiver.url, "migrate-on-429").provider.limit = SizeLimit(9000)
    result = rig.run(file_task("a", 4, tokens=1500))
    [event] = receiver.events(1)
    assert (event["kind"], event["successorId"]) == ("migrated", result.session_id)
    assert "the limit is 9000" in event["text"]


def test_giving_up_is_posted_as_inert_text_without_credentials(rig, receiver):
    start(rig, receiver.url)
    rig.host.emit(GaveUp("s", "<!channel> bad key sk-abcdefghijklmnop\x1b[2J"))
    post = receiver.posts.get(timeout=20)
    assert post["text"] == "Session s gave up: ‹!channel› bad key [redacted] [2J"
    assert "sk-abc" not in json.dumps(post)


@pytest.mark.parametrize(
    ("faults", "posts"),
    [
        ([Status(503)] * 8, 0),
        ([Status(503)] * 80, 1),
        ([Status(429, headers={"retry-after": "900"})] * 7, 1),
        ([*[Status(429, headers={"retry-after": "900"})] * 6, None] * 2, 2),
        ([Status(429, headers={"retry-after": "200"}), None] * 2, 0),
    ],
)
def test_each_long_spell_of_waiting_is_posted_once(rig, receiver, faults, posts):
    start(rig, receiver.url).provider.script(*faults)
    assert rig.run(file_task("a", 2)).finished
    rig.advance(3600)
    assert kinds_so_far(rig, receiver) == ["waiting"] * posts


@pytest.mark.parametrize(("seconds", "kinds"), [(299, []), (301, ["waiting"])])
def test_a_hold_with_no_estimate_is_posted_once_it_is_long(rig, receiver, seconds, kinds):
    class Holder:
        @hookimpl
        def admit_request(self):
            return Hold(lambda: rig.clock.sleep(seconds), "the night shift")

    start(rig, receiver.url, Holder).provider.latency = lambda call: 600
    assert rig.run().finished
    assert kinds_so_far(rig, receiver) == kinds


def test_a_silent_receiver_holds_nothing_up_and_the_queue_keeps_the_newest(rig, receiver):
    receiver.answering.clear()
    start(rig, receiver.url)
    for number in range(1000):
        rig.host.emit(GaveUp(str(number), "why"))
    assert rig.run().finished
    rig.wait(rig.host.__aexit__())
    received = sorted(int(event["sessionId"]) for event in receiver.events(101))
    assert received == [0, *range(900, 1000)]


def test_a_post_that_the_receiver_could_not_take_is_repeated(rig, receiver):
    receiver.statuses.append(503)
    start(rig, receiver.url).host.emit(GaveUp("s", "why"))
    first, second = receiver.events(2)
    assert first == second


@pytest.mark.parametrize("status", [302, 404])
def test_a_refusal_is_logged_without_the_url(rig, receiver, caplog, status):
    receiver.statuses.append(status)
    start(rig, receiver.url).host.emit(GaveUp("s", "why"))
    assert warning(caplog).endswith(f"it answered {status}")
    assert SECRET_PATH not in caplog.text


def test_a_dead_receiver_is_logged_without_the_url(rig, receiver, caplog):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        start(rig, f"http://127.0.0.1:{deaf.getsockname()[1]}{SECRET_PATH}")
        rig.provider.script(Status(401))
        assert not rig.run().finished
        rig.wait(rig.host.__aexit__())
        assert "may have missed" in warning(caplog)
    assert SECRET_PATH not in caplog.text


@pytest.mark.parametrize("url", ["file:///secret", "localhost/secret", "http://a:secret@localhost"])
def test_a_bad_url_is_refused_and_not_repeated(rig, url):
    with pytest.raises(SettingsError, match="http or https") as refusal:
        start(rig, "").host.settings.save("notify", {"url": url})
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("answering", [True, False])
def test_the_last_message_of_a_real_run_that_gives_up_arrives(tmp_path, receiver, answering):
    if not answering:
        receiver.answering.clear()
    (tmp_path / "notify.json").write_text(json.dumps({"url": receiver.url}))
    with ProviderServer(Provider(key="another-key", max_requests=10)) as server:
        run = subprocess.run(
            [sys.executable, "-m", "dsh_hooks.cli", "run", "One.", "Two.", "Three."],
            env=offline_environment(server.url) | {"DSH_HOME": str(tmp_path)},
            cwd=tmp_path,
            capture_output=True,
            encoding="utf-8",
            timeout=60,
        )
    assert run.returncode == 1
    events = receiver.events(3)
    assert [event["kind"] for event in events] == ["gave-up"] * 3
    assert "simulated-provider-key" not in json.dumps(events)
    assert SECRET_PATH not in run.stdout + run.stderr
