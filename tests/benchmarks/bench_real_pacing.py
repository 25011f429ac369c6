"""Twelve sessions of the real dsh on one unannounced limit, in real time."""

import json
import shutil
from contextlib import ExitStack
from tempfile import TemporaryDirectory

from processes import RedisServer

from dsh_hooks.testing import TokenBucket, file_task
from support import scratch_machine

SESSIONS, FILES = 12, 9
TOKENS, SECONDS, CHARGE, LATENCY = 100_000, 10, 0.25, 0.3
PATIENCE = 600


def measure(label, processes, settings):
    limit = TokenBucket(TOKENS, SECONDS, charge=CHARGE)
    options = {"limit": limit, "latency": lambda call: LATENCY, "max_requests": 5000}
    tasks = [file_task(f"s{number}", FILES) for number in range(SESSIONS)]
    with scratch_machine(**options) as machine, ExitStack() as stack:
        provider = machine.provider
        (machine.home / "migrate-on-429.json").write_text(json.dumps(settings))
        runs = [machine.spawn("run", "--json", *tasks[n::processes]) for n in range(processes)]
        for run in runs:
            stack.callback(run.kill)
        for run in runs:
            run.communicate(timeout=PATIENCE)
    accepted = [call for call in provider.calls if call.fault is None]
    refusals = len(provider.calls) - len(accepted)
    floor = (sum(call.tokens for call in accepted) - TOKENS) * SECONDS / TOKENS
    seconds = accepted[-1].at + LATENCY - accepted[0].at
    finished = sum(f"s{number}-{FILES}.txt" in provider.written for number in range(SESSIONS))
    cells = label, finished, f"{seconds:.0f} s", f"{seconds / floor:.2f}", refusals, len(accepted)
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    print(
        "| Set-up | Finished | Time | Time / floor | Refusals | Accepted |\n" + "| --- " * 6 + "|"
    )
    with TemporaryDirectory() as folder:
        measure("one process", 1, {})
        measure("three processes, SQLite", 3, {})
        if shutil.which("redis-server"):
            with RedisServer(folder) as redis:
                measure("three processes, Redis", 3, {"storeUrl": redis.url})
        measure("one process, pacing off", 1, {"pacing": False})
