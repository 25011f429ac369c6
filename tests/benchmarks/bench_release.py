"""A decision and a healthy request through the Python API, beside release 0.1.0 in the same run."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.metadata import entry_points
from pathlib import Path
from statistics import median

CALLS = 3000
ROUNDS = 31
IN_BOTH = ("coordinator", "migrate-on-429", "reconnect")


async def measure(names, home):
    """Uses only what both releases offer."""
    from dsh_hooks import Failure, Host, Outcome, Request, RetryPolicy, Session
    from dsh_hooks.testing import MemoryHarness, Provider

    plugins = {at.name: at.load() for at in entry_points(group="dsh_hooks") if at.name in names}
    failures = [Failure("SERVER"), Failure("RATE_LIMIT"), Failure("STREAM_CLOSED")]
    policy, outcome = RetryPolicy(), Outcome(input_tokens=9000, output_tokens=50)
    sessions = [Session(f"s{number}") for number in range(10)]
    healthy, decisions = [], []
    async with Host(MemoryHarness(Provider()), plugins, home=home) as host:
        for n in range(CALLS):
            request = Request(f"r{n}", sessions[n % 10], "provider", "model", 1, n, 9000, 4000)
            began = time.perf_counter()
            await host.admit_request(request)
            host.first_data_deadline(request)
            host.may_transform(request.session)
            host.request_finished(request, outcome)
            between = time.perf_counter()
            await host.decide(request, failures[n % 3], policy)
            healthy.append(between - began)
            decisions.append(time.perf_counter() - between)
    return [median(times) * 1e6 for times in (decisions, healthy)]


def main():
    import released

    with tempfile.TemporaryDirectory() as folder:
        assert released.check_out(folder), "the git history is needed"
        contenders = {
            "0.1.0": (IN_BOTH, {"PYTHONPATH": released.search_path(folder)}),
            "now, the same plugins": (IN_BOTH, {}),
            "now, with the watchdog": ((*IN_BOTH, "watchdog"), {}),
        }
        runs = {name: [] for name in contenders}
        for name in [*contenders] * ROUNDS:
            plugins, environment = contenders[name]
            command = [sys.executable, "-P", __file__, *plugins]
            runs[name].append(
                json.loads(subprocess.check_output(command, env=os.environ | environment))
            )
    # The machine's speed drifts, so each run is compared with that of 0.1.0 in the same round.
    for name, own in runs.items():
        rounds = list(zip(own, runs["0.1.0"], strict=True))
        for at, what in enumerate(("a decision", "a healthy request")):
            ratio = median(new[at] / old[at] for new, old in rounds)
            print(f"{name}: {what} {median(each[at] for each in own):.1f} µs ({ratio:.2f}x)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(asyncio.run(measure(sys.argv[1:], Path(scratch)))))
