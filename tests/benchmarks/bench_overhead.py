"""What dsh-hooks costs the real dsh while the provider is healthy."""

import json
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from random import Random
from statistics import fmean, geometric_mean, median, stdev
from threading import Thread

import click
import psutil

from dsh_hooks.dsh.patchfile import BRIDGE, row
from dsh_hooks.testing import Answer, ToolCall, Usage
from dsh_hooks.testing.playback import Begin, Block, Chunk, Finish
from dsh_hooks.testing.streams import AnthropicStream
from support import hosts_of, scratch_machine, sdk

STARTS = 15
ROUNDS = 10
STEPS = 30
TOKENS = 100_000
STREAMS_A_START = 5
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
        machines = [stack.enter_context(scratch_machine(keep_text=False)) for _ in range(3)]
        ours = machines[-1]
        report = ours.home / "report.json"
        config = {"bridge": str(BRIDGE), "report": str(report)}
        stopwatch = str(Path(__file__).with_name("stopwatch.mjs"))
        install(ours, row() | {"name": stopwatch, "config": config})
        sessions = []
        for machine in machines:
            machine.provider.model = busy_model(machine)
            sessions.append(stack.enter_context(sdk(machine)).start_session())
            sessions[-1].run("Work. " + "abc " * tokens)
        hosts = hosts_of(psutil.Process())
        began = sum(sum(host.cpu_times()[:2]) for host in hosts)
        for session in sessions * ROUNDS:
            session.run("Go on.")
        cpu = (sum(sum(host.cpu_times()[:2]) for host in hosts) - began) / ROUNDS / STEPS * 1000
        added = median(json.loads(report.read_bytes())[STEPS:])
        memory = max(host.memory_info().rss for host in hosts) / 1e6
    without, again, with_us = (step_ms(machine.provider.calls[STEPS:]) for machine in machines)
    print(f"{name}: dsh spends {added:.2f} ms a request in bridge and host; a whole step ", end="")
    print(f"{without:.1f} ms without, {with_us:.1f} ms with ({with_us / without:.2f}x; ", end="")
    print(f"stock against stock {again / without:.2f}x); ", end="")
    print(f"host {memory:.0f} MB, {cpu:.1f} ms of CPU a step")


def step_ms(calls):
    return median(later.at - earlier.at for earlier, later in pairwise(calls)) * 1000


def long_response():
    """An HTTP response with a chunk for each token, made ahead so that dsh sets the pace."""
    words = Random(0).choices([" the", " run", " was", " not", " yet", " over", ".\n"], k=TOKENS)
    chunks = [Chunk("text", word) for word in [*words, "."]]
    steps = [Begin(Usage(6000)), Block("text"), *chunks, Finish(Answer(), "end_turn", Usage(1, 1))]
    writer = AnthropicStream("model")
    frames = [frame.encode() for step in steps for frame in writer.frames(step)]
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n"
    body = b"".join(b"%x\r\n%b\r\n" % (len(frame), frame) for frame in [*frames, b""])
    return head + b"connection: close\r\n\r\n" + body


@contextmanager
def serving(response):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(response)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def cpu_seconds():
    """Of every dsh and host. Only one dsh works at a time."""
    children = psutil.Process().children(recursive=True)
    return sum(sum(child.cpu_times()[:2]) for child in children)


def read_streams(url, contenders, order):
    """Start each contender's dsh, and give the time and CPU time of each of its streams."""
    with ExitStack() as stack:
        runtimes = {}
        for name, ours in contenders.items():
            machine = stack.enter_context(scratch_machine())
            machine.environment["DEEPSEEK_BASE_URL"] = url
            if ours:
                install(machine, ours)
            runtimes[name] = stack.enter_context(sdk(machine))
        costs = {name: [] for name in contenders}
        for _ in range(STREAMS_A_START + 1):
            for name in order.sample([*contenders], len(contenders)):
                began = time.perf_counter(), cpu_seconds()
                assert len(runtimes[name].run("Write.").final_response) > 2 * TOKENS
                costs[name].append((time.perf_counter() - began[0], cpu_seconds() - began[1]))
    return {name: each[1:] for name, each in costs.items()}


def long_stream(streams):
    """One dsh process can be steadily faster than its twin, so each is replaced now and then."""
    contenders = {"stock dsh": None, "stock dsh again": None, "dsh-hooks": row()}
    starts, order = [], Random(0)
    with serving(long_response()) as url:
        while len(starts) * STREAMS_A_START < streams:
            starts.append(read_streams(url, contenders, order))
    stock, again, ours = contenders
    for at, what in enumerate(("time", "CPU time")):
        usual = [
            {name: median(cost[at] for cost in costs) for name, costs in start.items()}
            for start in starts
        ]
        print(f"{TOKENS:,} tokens, {what} of {stock}: {median(u[stock] for u in usual):.2f} s")
        for name, others in ((again, [stock]), (ours, [stock, again])):
            ratios = [each[name] / fmean(each[other] for other in others) for each in usual]
            margin = 2 * stdev(ratios) / len(ratios) ** 0.5
            print(f"  {name}: {geometric_mean(ratios):.3f}x ± {margin:.3f}")


@click.command()
@click.option("--only", type=click.Choice(["start", "step", "stream"]))
@click.option(
    "--streams",
    default=50,
    type=click.IntRange(min=2 * STREAMS_A_START),
    help="How many long streams each contender reads.",
)
def main(only, streams):
    if only in (None, "start"):
        start_up()
    if only in (None, "step"):
        for name, tokens in HISTORIES.items():
            per_request(name, tokens)
    if only in (None, "stream"):
        long_stream(streams)
