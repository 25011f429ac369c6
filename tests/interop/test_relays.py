"""`dsh-hooks run` on the real dsh, through real relays, in real time."""

from itertools import pairwise
from urllib.parse import urlsplit

import pytest
from attrs import evolve

from dsh_hooks.testing import (
    Answer,
    Cut,
    Provider,
    ProviderServer,
    Stall,
    Status,
    ToolCall,
    file_task,
    file_writer,
)
from interop.relays import deployment, litellm, needs_litellm, needs_nginx, nginx, run_through
from support import reopen_all, steps

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("relays")]
both_routes = pytest.mark.parametrize("chat", [False, True], ids=["messages", "chat"])


def assert_done(machine, tasks, names="a", count=3):
    assert [task["cause"] for task in tasks] == [None] * len(names)
    pages = [page for name in names for page in steps(name, count)]
    assert sorted(path.name for path in machine.cwd.glob("*.txt")) == pages
    assert sorted(machine.provider.written) == pages


def assert_stopped_at(url, tasks):
    assert not tasks[0]["finished"]
    assert urlsplit(url).netloc in tasks[0]["cause"]


@needs_nginx
class TestNginx:
    def test_its_rate_limit_is_waited_out(self, machine):
        zone = "limit_req_zone $server_port zone=all:1m rate=2r/s;"
        with nginx(machine.url, http=zone, location="limit_req zone=all;") as url:
            tasks = run_through(machine, url, file_task("a", 3), file_task("b", 3), chat=False)
        assert_done(machine, tasks, "ab")
        assert sum(task["retries"] for task in tasks) > 0
        assert sum(task["migrations"] for task in tasks) == 0

    @both_routes
    def test_a_session_that_outgrows_the_body_limit_goes_on(self, machine, chat):
        with nginx(machine.url, location="client_max_body_size 50k;") as url:
            tasks = run_through(machine, url, file_task("a", 6, 2000), chat=chat)
        assert_done(machine, tasks, count=6)
        assert reopen_all(machine)

    @both_routes
    def test_a_stream_that_it_cuts_is_resent(self, machine, chat):
        machine.provider.script(None, Stall(60, Answer("Next, "), keep_alive=False))
        with nginx(machine.url, location="proxy_read_timeout 2s;") as url:
            tasks = run_through(machine, url, file_task("a", 3), chat=chat)
        assert_done(machine, tasks)
        assert tasks[0]["retries"] >= 1

    @pytest.mark.parametrize(
        "server",
        ["", "location /console/ { default_type text/html; return 200 '<html>Hello</html>'; }"],
        ids=["404", "web-page"],
    )
    def test_a_wrong_address_stops_and_is_named(self, machine, server):
        with nginx(machine.url, server=server) as url:
            tasks = run_through(machine, f"{url}/console", "Say ok.", chat=False, timeout=90)
        assert_stopped_at(url, tasks)


@needs_litellm
class TestLiteLLM:
    @pytest.fixture(scope="class")
    @staticmethod
    def servers():
        with ProviderServer(Provider()) as upstream:
            models = [
                deployment("openai", upstream.url),
                deployment("anthropic", upstream.url, wire="anthropic"),
                deployment("narrow", upstream.url, max_parallel_requests=1),
                *(deployment("pool", upstream.url, key=key) for key in ("one", "two")),
            ]
            with litellm(*models) as url:
                yield upstream, url

    @pytest.fixture
    def url(self, servers, machine):
        upstream, url = servers
        upstream.provider = machine.provider
        return url

    def test_its_limit_on_parallel_requests_is_waited_out(self, machine, url):
        machine.provider.latency = lambda call: 0.3
        tasks = run_through(machine, url, *(file_task(n, 3) for n in "abc"), model="narrow")
        assert_done(machine, tasks, "abc")
        assert all(one.ended_at <= other.at for one, other in pairwise(machine.provider.calls))
        assert sum(task["migrations"] for task in tasks) == 0

    def test_a_key_of_its_pool_that_dies_does_not_end_the_task(self, machine, url):
        def second_request_kills_its_key(call):
            keys = [each.headers["authorization"] for each in machine.provider.calls]
            return Status(401, "Incorrect API key") if keys[1:2] == keys[-1:] else None

        machine.provider.rule = second_request_kills_its_key
        tasks = run_through(machine, url, file_task("a", 6), model="pool")
        assert_done(machine, tasks, count=6)
        assert tasks[0]["migrations"] == 0

    def test_a_413_that_it_passes_on_is_mended(self, machine, url):
        too_large = Status(413, body="<html><h1>413 Request Entity Too Large</h1></html>")
        machine.provider.rule = lambda call: too_large if call.size > 50_000 else None
        tasks = run_through(machine, url, file_task("a", 6, 2000), model="openai")
        assert_done(machine, tasks, count=6)
        assert any(call.fault for call in machine.provider.calls)

    @pytest.mark.parametrize(
        ("model", "chat"), [("openai", True), ("anthropic", False), ("anthropic", True)]
    )
    @pytest.mark.parametrize(
        "cut",
        [
            Cut(Answer("Next I will write the")),
            Cut(Answer("Next I will write the"), reset=True),
            Cut(
                Answer(
                    "", (ToolCall("write", raw_arguments='{"file_path": "x.md", "content": "ab'),)
                )
            ),
        ],
        ids=["text", "reset", "tool-call"],
    )
    def test_a_cut_upstream_stream_is_no_success(self, machine, url, model, chat, cut):
        machine.provider.script(None, cut)
        tasks = run_through(machine, url, file_task("a", 3), model=model, chat=chat)
        assert_done(machine, tasks)
        assert not (machine.cwd / "x.md").exists()

    def test_an_answer_without_usage_is_left_alone(self, machine, url):
        machine.provider.model = lambda call: evolve(file_writer(call), usage=None)
        tasks = run_through(machine, url, file_task("a", 3), model="openai")
        assert_done(machine, tasks)
        assert len(machine.provider.calls) == 4

    def test_a_wrong_address_stops_and_is_named(self, machine, url):
        assert_stopped_at(url, run_through(machine, f"{url}/api", "Say ok.", timeout=90))
