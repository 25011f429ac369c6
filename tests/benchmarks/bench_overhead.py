"""What dsh-hooks costs the real dsh while the provider is healthy."""

import json
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil

from dsh_hooks.dsh.patchfile import BRIDGE, row
from dsh_hooks.testing import Answer, ToolCall
from support import hosts_of, scratch_machine, sdk

STARTS = 15
ROUNDS = 10
STEPS = 30
HISTORIES = {"a short history": 0, "a 500,000-token history": 500_000}


def install(machine, ours):
    (machine.home / "cordis.patch.yml").write_text(json.dumps([{"insert": [ours]}]))


def start_up():
    with scratch_machine() as stock, scratch_machine() as ours:
        install(ours, row())
        seconds = {stock.url: [], ours.url: []}
        for machine in [stock, ours] * (STARTS + 1):
            began = time.perf_counter()
            with sdk(machine) as dsh:
                dsh.run("Say ok.")
                seconds[machine.url].append(time.perf_counter() - began)
        without, with_us = (median(each[1:]) * 1000 for each in seconds.values())
    print(f"start to first answer: {without:.0f} ms without, {with_us:.0f} ms with ", end="")
    print(f"({with_us - without:+.0f} ms, {with_us / without:.2f}x)")


def busy_model(machine):
    """Calls a tool that does nearly nothing, STEPS times a turn."""

    def model(_):
        number = len(machine.provider.calls)
        todo = {"todos": [{"content": f"item {number}", "status": "pending"}]}
        return Answer("ok", (ToolCall("todo_write", todo),) if number % STEPS else ())

    return model


def per_request(name, tokens):
    with ExitStack() as stack:
        stock, ours = (stack.enter_context(scratch_machine(keep_text=False)) for _ in range(2))
        report = ours.home / "report.json"
        config = {"bridge": str(BRIDGE), "report": str(report)}
        stopwatch = str(Path(__file__).with_name("stopwatch.mjs"))
        install(ours, row() | {"name": stopwatch, "config": config})
        sessions = []
        for machine in (stock, ours):
            machine.provider.model = busy_model(machine)
            sessions.append(stack.enter_context(sdk(machine)).start_session())
            sessions[-1].run("Work. " + "abc " * tokens)
        for session in sessions * ROUNDS:
            session.run("Go on.")
        added = median(json.loads(report.read_bytes())[STEPS:])
        memory = max(host.memory_info().rss for host in hosts_of(psutil.Process())) / 1e6
    without, with_us = (step_ms(machine.provider.calls[STEPS:]) for machine in (stock, ours))
    print(f"{name}: {added:.2f} ms a request in bridge and host; a whole step ", end="")
    print(f"{without:.1f} ms without, {with_us:.1f} ms with ({with_us / without:.2f}x); ", end="")
    print(f"host {memory:.0f} MB")


def step_ms(calls):
    return median(later.at - earlier.at for earlier, later in pairwise(calls)) * 1000


def main():
    start_up()
    for name, tokens in HISTORIES.items():
        per_request(name, tokens)
