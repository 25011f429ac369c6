"""How long each command takes, beside a Python that does nothing."""

import subprocess
import sys
import time
from statistics import median

from support import scratch_machine

RUNS = 7
RESPONSE = 'HTTP/2 429\r\nretry-after: 7\r\n\r\n{"error": {"message": "Slow down. %s"}}'
CASES = {
    "--help": (["--help"], ""),
    "plugins": (["plugins"], ""),
    "config": (["config"], ""),
    "status": (["status"], ""),
    "install": (["install"], ""),
    "explain, 100 bytes": (["explain"], RESPONSE % ""),
    "explain, 10 MB": (["explain"], RESPONSE % ("word " * 2_000_000)),
    "doctor": (["doctor"], ""),
    "run, one short task": (["run", "-"], "Say ok."),
    "run, one task of 2 MB": (["run", "-"], "word " * 400_000),
    "run, 100 short tasks": (["run", *["Say ok."] * 100], ""),
    "report, on those": (["report"], ""),
}


def milliseconds(run):
    def once():
        began = time.perf_counter()
        run().check_returncode()
        return (time.perf_counter() - began) * 1000

    return median(once() for _ in range(RUNS))


def main():
    python = milliseconds(lambda: subprocess.run([sys.executable, "-c", "pass"]))
    print(f"{'python -c pass':<24}{python:>6.0f} ms")
    with scratch_machine(keep_text=False) as machine:
        for name, (arguments, text) in CASES.items():
            took = milliseconds(lambda a=arguments, t=text: machine.cli(*a, input=t))
            print(f"{name:<24}{took:>6.0f} ms {took / python:>6.1f}x")
