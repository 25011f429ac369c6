"""A long batch on the real dsh: its memory, the time to report on it, and the journal's cost."""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median

import click
import psutil

from dsh_hooks import Outcome, Request, Session
from dsh_hooks.host.journal import Journal
from dsh_hooks.model.clock import Clock
from dsh_hooks.testing import Status, file_task
from support import hosts_of, scratch_machine

JOBS = 16
PARTS = 5
FAULT_EVERY = 20
STEPS = 1000


def run_batch(machine, tasks):
    """Print each process's median memory in each fifth of the run."""
    calls = machine.provider.calls
    machine.provider.rule = lambda call: Status(503) if len(calls) % FAULT_EVERY == 0 else None
    batch = [{"prompt": file_task(f"t{number}", 1, 500)} for number in range(tasks)]
    (machine.cwd / "batch.json").write_text(json.dumps(batch))
    arguments = ("run", "--batch", "batch.json", "--jobs", str(JOBS))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    samples, began = defaultdict(list), time.monotonic()
    with machine.spawn(*arguments, **quiet) as process:
        while process.poll() is None:
            time.sleep(0.25)
            part = sum(bool(call.answer) for call in calls) * PARTS // (2 * tasks)
            with suppress(psutil.Error, ValueError):
                (host,) = hosts_of(process)
                family = {"run": psutil.Process(process.pid), "dsh": host.parent(), "host": host}
                for name, member in family.items():
                    samples[name, part].append(member.memory_info().rss / 1e6)
    assert process.returncode == 0
    print(f"{tasks:,} tasks, {JOBS} at once, in {time.monotonic() - began:.0f} s")
    for name in ("run", "dsh", "host"):
        sizes = (f"{median(samples[name, part] or [0]):6.0f}" for part in range(PARTS))
        print(f"{name:<6}MB by fifths {''.join(sizes)}")
    print(f"journal {(machine.home / 'journal' / 'journal.sqlite').stat().st_size / 1e6:.1f} MB")


def seconds_of(command):
    """The median wall-clock and CPU time of a child process."""

    def once():
        began, before = time.perf_counter(), sum(psutil.Process().cpu_times()[2:4])
        command().check_returncode()
        return time.perf_counter() - began, sum(psutil.Process().cpu_times()[2:4]) - before

    return "{:.2f} s, {:.2f} s of CPU".format(
        *map(median, zip(*[once() for _ in range(5)], strict=True))
    )


def journal_cost():
    """Sixteen sessions take a step each every 80 ms."""
    sessions = [Session(f"session-{number}") for number in range(JOBS)]
    outcome = Outcome(input_tokens=5000, cached_tokens=4000, output_tokens=200)
    with tempfile.TemporaryDirectory() as home:
        journal, waits = Journal(Path(home), Clock()), []
        elsewhere = time.process_time() - time.thread_time()
        for step in range(STEPS):
            request = Request(str(step), sessions[step % JOBS], "relay", "model")
            began = time.perf_counter()
            journal.request_finished(request, outcome)
            waits.append(time.perf_counter() - began)
            time.sleep(0.005)
        writing = time.process_time() - time.thread_time() - elsewhere
        journal.close()
    in_step, in_thread = median(waits) * 1000, writing / STEPS * 1000
    print(f"journal, a step: {in_step:.3f} ms in the step, {in_thread:.3f} ms of CPU in its thread")


@click.command()
@click.option("--tasks", default=1000, show_default=True)
def main(tasks):
    with scratch_machine(keep_text=False, max_requests=10 * tasks) as machine:
        run_batch(machine, tasks)
        print("python -c pass:", seconds_of(lambda: subprocess.run([sys.executable, "-c", "pass"])))
        for form in ([], ["--json"], ["--html", "report.html"]):
            print(
                f"{' '.join(['report', *form[:1]])}:",
                seconds_of(lambda f=form: machine.cli("report", *f)),
            )
    journal_cost()
