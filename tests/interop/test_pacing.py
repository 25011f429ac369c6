"""Pacing beside dsh's `always` policy, on the real dsh behind real relays, in real time.

The times are printed, for `pytest -s`. They depend on the machine, so no test asserts them.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from dsh_hooks import RetryPolicy
from dsh_hooks.testing import file_task, provider_rows
from interop.relays import CLIENT_KEY, deployment, litellm, needs_litellm, needs_nginx, nginx
from support import scratch_machine

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("relays")]


class Result(NamedTuple):
    seconds: float
    refusals: int


def play(machine, url, model, paced, sessions, files):
    _, row = provider_rows(url, RetryPolicy("normal" if paced else "always"))
    row["config"]["providers"]["relay"]["models"] = [{"id": model}]
    (machine.home / "cordis.patch.yml").write_text(json.dumps([row]))
    machine.environment["DEEPSEEK_API_KEY"] = CLIENT_KEY
    if not paced:
        off = machine.cli("config", "set", "disabled", "coordinator,migrate-on-429,reconnect")
        assert off.returncode == 0, off.stderr
    tasks = [file_task(f"s{number}", files) for number in range(sessions)]
    done = machine.cli(
        "run", "--json", "--provider", "relay", "--model", model, *tasks, timeout=900
    )
    results = json.loads(done.stdout)["tasks"]
    assert all(task["finished"] and not task["migrations"] for task in results), done.stderr[-2000:]
    calls = machine.provider.calls
    return Result(calls[-1].at - calls[0].at, sum(task["retries"] for task in results))


def compare(relay, sessions, files, latency):
    """Both policies at once, each under a limit of its own. `relay` gives addresses and models."""
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        options = {"latency": lambda call: latency, "keep_text": False}
        machines = [stack.enter_context(scratch_machine(**options)) for _ in range(2)]
        routes = relay(stack, [machine.url for machine in machines])
        runs = [
            pool.submit(play, machine, *route, paced, sessions, files)
            for machine, route, paced in zip(machines, routes, (True, False), strict=True)
        ]
        ours, always = (each.result() for each in runs)
    print(f"\ndsh-hooks: {ours}; always: {always}")
    return ours, always


@needs_nginx
@pytest.mark.parametrize(
    ("http", "location", "latency"),
    [
        (
            "limit_req_zone $server_port zone=z:1m rate=90r/m;",
            "limit_req zone=z burst=4 nodelay;",
            0.2,
        ),
        ("limit_conn_zone $server_port zone=z:1m;", "limit_conn z 3;", 2),
    ],
    ids=["limit_req", "limit_conn"],
)
def test_behind_nginx_which_refuses_with_503(http, location, latency):
    def relay(stack, upstreams):
        urls = (stack.enter_context(nginx(url, http=http, location=location)) for url in upstreams)
        return [(url, "relay-model") for url in urls]

    ours, always = compare(relay, sessions=12, files=9, latency=latency)
    assert ours.refusals <= always.refusals / 3


@needs_litellm
@pytest.mark.parametrize("limit", [{"rpm": 20}, {"tpm": 150_000}], ids=["rpm", "tpm"])
def test_behind_litellm(limit):
    def relay(stack, upstreams):
        models = {f"model-{number}": url for number, url in enumerate(upstreams)}
        url = stack.enter_context(litellm(*(deployment(*each, **limit) for each in models.items())))
        return [(url, model) for model in models]

    ours, always = compare(relay, sessions=10, files=6, latency=1)
    assert ours.refusals <= always.refusals / 3
