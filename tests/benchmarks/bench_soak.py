"""Ten minutes of the real dsh: 32 sessions under seeded random faults and a limit."""

import json
import random
import subprocess
import time

from dsh_hooks.testing import (
    Cut,
    Empty,
    Garbled,
    Reset,
    SizeLimit,
    Stall,
    Status,
    TokenBucket,
    file_task,
)
from support import hosts_of, reopen_all, scratch_machine, steps, stored_sessions

SEED = 20_270
SESSIONS = 32
STEPS = 40
TOKENS_A_STEP = 400
LARGEST_REQUEST = 15_000
TOKENS_A_MINUTE = 1_300_000
FAULT_RATE = 0.08
FAULTS = [
    Reset(),
    Cut(),
    Garbled(),
    Empty(),
    Stall(5),
    Status(500),
    Status(503),
    Status(524, body=""),
]
FAULTS += [Status(429, "Too many requests", {"retry-after": "12"})]
DEADLINE = 1800


def main():
    chance, size = random.Random(SEED), SizeLimit(LARGEST_REQUEST)

    def rule(call):
        return chance.choice(FAULTS) if chance.random() < FAULT_RATE else size.check(call)

    names = [f"job{letter}{number}" for letter in "abcd" for number in range(SESSIONS // 4)]
    tasks = [file_task(name, STEPS, TOKENS_A_STEP) for name in names]
    options = {"rule": rule, "limit": TokenBucket(TOKENS_A_MINUTE), "latency": lambda call: 1}
    with scratch_machine(keep_text=False, max_requests=20_000, **options) as machine:
        report, began, memory = machine.home / "report.json", time.monotonic(), []
        with report.open("w") as out:
            process = machine.spawn("run", "--json", *tasks, stdout=out, stderr=subprocess.DEVNULL)
        while time.monotonic() - began < DEADLINE:
            try:
                process.wait(10)
                break
            except subprocess.TimeoutExpired:
                memory += [host.memory_info().rss / 1e6 for host in hosts_of(process)[-1:]]
        process.terminate()
        process.wait()
        minutes, done = (time.monotonic() - began) / 60, json.loads(report.read_bytes())["tasks"]
        expected = sorted(file for name in names for file in steps(name, STEPS))
        once = (
            sorted(machine.provider.written)
            == expected
            == sorted(each.name for each in machine.cwd.iterdir())
        )
        reopened, stored = len(reopen_all(machine)), len(stored_sessions(machine.home))
        calls = machine.provider.calls
    migrations = sum(task["migrations"] for task in done)
    finished = sum(task["finished"] for task in done)
    print(
        f"{finished} of {SESSIONS} tasks finished in {minutes:.1f} minutes; each step once: {once}"
    )
    print(
        f"{len(calls)} requests, {sum(call.fault is not None for call in calls)} failed; ", end=""
    )
    print(f"{migrations} migrations; {reopened} of {stored} sessions reopen")
    print("host MB, each minute:", " ".join(f"{each:.1f}" for each in memory[5::6]))
    assert finished == SESSIONS and once and reopened == stored
