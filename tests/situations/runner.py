"""Runs a situation on the real dsh, as `dsh-hooks run` does, or with no dsh-hooks at all."""

import asyncio
import json
import shutil
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from random import Random

from attrs import Factory, define

from dsh_hooks import signals
from dsh_hooks.cli.overnight.follower import Follower
from dsh_hooks.dsh.embedded import launch_embedded
from dsh_hooks.dsh.runtime import launch
from dsh_hooks.dsh.uploads import UPLOAD_ROWS
from dsh_hooks.host.host import Host
from dsh_hooks.host.journal.runs import TaskProgress
from dsh_hooks.host.loading import installed
from dsh_hooks.model.values import RetryPolicy
from dsh_hooks.testing import (
    FastClock,
    Provider,
    ProviderServer,
    offline_environment,
    provider_rows,
)
from dsh_hooks.testing.scratch import RELAY, RELAY_MODEL
from situations.clock import FollowingClock, SkippingClock
from situations.scene import CHAT, LAST_WORDS, Scene

OURS, STOCK, ALWAYS = "dsh-hooks", "stock dsh", "always"
FIRST_PARTY = ("coordinator", "migrate-on-429", "reconnect", "watchdog")
UPLOADS_ON = tuple({"id": row, "disabled": False} for row in UPLOAD_ROWS)
MAX_REQUESTS = 300
PATIENCE = 3600
"""Seconds on the host's clock, beyond those for which the provider is in trouble."""
REAL_PATIENCE = {OURS: 180, STOCK: 60, ALWAYS: 60}
LONGEST_REAL_TROUBLE = 20
"""dsh's own waits cannot be skipped, so without the host a longer trouble is shortened to this."""


@define
class Outcome:
    scene: Scene
    provider: Provider
    home: Path
    url: str = ""
    over: bool = False
    finished: bool = False
    answer: str = ""
    cause: str = ""
    handoffs: int = 0
    seconds: float = 0
    """From the task's start to its end, skipped waits included."""
    events: list = Factory(list)
    """dsh's own log."""
    signals: list = Factory(list)
    plugin_errors: list = Factory(list)

    def logged(self, kind):
        return [event["data"] for event in self.events if event["type"] == kind]

    def signalled(self, name):
        return [each for each in self.signals if type(each).__name__ == name]

    @property
    def pages_written(self):
        """The `write` calls that dsh carried out, repeats included."""
        calls = [each["arguments"] for each in self.logged("tool/call") if each["name"] == "write"]
        return [page for page in map(_file_path, calls) if page]

    def story(self):
        """Each request and what it got, each remedy, and the end."""
        lines = []
        for call in self.provider.calls:
            seconds = call.at - self.provider.calls[0].at
            got = repr(call.fault or "the model's answer")[:110]
            lines.append(f"{seconds:8.1f} s {call.tokens:>6} in {call.max_tokens} out: {got}")
        lines += [repr(each) for each in self.signalled("Remedied") + self.signalled("Migrated")]
        return "\n".join([*lines, f"The end: {self.cause or self.answer[:200]}"])


def _file_path(arguments):
    try:
        return json.loads(arguments).get("file_path")
    except ValueError:
        return None


def run(situation, folder, contender=OURS):
    home, cwd = folder / "home", folder / "work"
    home.mkdir(parents=True)
    cwd.mkdir()
    for name, content in situation.files.items():
        (cwd / name).write_bytes(content)
    scene, clock = Scene(situation, cwd), SkippingClock()
    shortened = FastClock(max(1, situation.lasts / LONGEST_REAL_TROUBLE))
    provider = Provider(
        FollowingClock(clock) if contender == OURS else shortened, scene.answer, scene.respond
    )
    outcome = Outcome(scene, provider, home)
    with ProviderServer(provider) as server, asyncio.Runner(loop_factory=clock.new_loop) as runner:
        outcome.url = server.url
        runner.run(_follow(outcome, contender, clock))
    return outcome


async def _follow(outcome, contender, clock):
    follower, provider = Follower(), outcome.provider

    def on_event(params):
        outcome.events.append(params["event"])
        follower.handlers["session.event"](params)

    options = _launch_options(outcome, contender)
    options["handlers"] = follower.handlers | {"session.event": on_event}
    starting = _with_host(outcome, clock, options) if contender == OURS else launch(**options)
    async with starting as dsh:
        following = asyncio.create_task(follower.run(dsh, outcome.scene.prompt))
        began = clock.now()
        deadline = began + outcome.scene.situation.lasts + PATIENCE
        real_deadline = time.monotonic() + REAL_PATIENCE[contender]
        while (
            not following.done()
            and len(provider.calls) < MAX_REQUESTS
            and time.monotonic() < real_deadline
            and clock.now() < deadline
        ):
            await asyncio.wait([following], timeout=0.2)
        task = following.result() if following.done() else TaskProgress()
        outcome.over, outcome.answer = following.done(), task.answer
        outcome.finished = task.state == "finished"
        outcome.cause = task.cause or ""
        if outcome.scene.situation.delegated and outcome.finished and LAST_WORDS not in task.answer:
            # The parent has passed on what it was told of its sub-agent's end.
            outcome.finished, outcome.cause = False, task.answer
        outcome.handoffs = len(outcome.signalled("Migrated"))
        outcome.seconds = clock.now() - began
        following.cancel()
        await asyncio.gather(following, return_exceptions=True)


def _launch_options(outcome, contender):
    situation = outcome.scene.situation
    rows = provider_rows(
        outcome.url, RetryPolicy(mode="always" if contender == ALWAYS else "normal")
    )
    rows[1]["config"]["providers"][RELAY]["models"][0] |= situation.model
    # `launch` turns dsh's uploads off on a relay's address, which stock dsh does not.
    uploads = () if contender == OURS else UPLOADS_ON
    return {
        "home": outcome.home,
        "cwd": outcome.scene.cwd,
        "patch": [*rows, *uploads, *situation.patch],
        "environment": offline_environment(outcome.url),
        "bridge": {"announce": True, "followed": True},
        **({"provider": RELAY, "model": RELAY_MODEL} if situation.route == CHAT else {}),
    }


@asynccontextmanager
async def _with_host(outcome, clock, options):
    def make_host(harness):
        plugins = {name: point for name, point in installed().items() if name in FIRST_PARTY}
        errors = outcome.plugin_errors
        host = Host(
            harness, plugins, home=outcome.home, clock=clock, random=Random(0), faults=errors
        )
        for name in signals.__all__:
            host.signal(getattr(signals, name)).connect(outcome.signals.append, weak=False)
        return host

    async with launch_embedded(make_host, **options) as (dsh, adapter):
        skipping = asyncio.create_task(
            clock.skip_waits(adapter.peer, outcome.provider, outcome.signals)
        )
        try:
            yield dsh
        finally:
            skipping.cancel()


@contextmanager
def session_reader(folder):
    """A stock dsh, which refuses a spoiled log. Gives a function that reopens a run's sessions."""
    from deepseek_harness import DeepSeekHarness

    home = folder / "home"
    home.mkdir(parents=True)
    place = {"dsh_home": str(home), "cwd": str(folder), "env": offline_environment()}

    def reopen(outcome):
        shutil.copytree(outcome.home / "sessions", home / "sessions", dirs_exist_ok=True)
        stored = [path.name for path in outcome.home.glob("sessions/*/*") if path.is_dir()]
        return [dsh.resume_session(name).id for name in stored]

    with DeepSeekHarness(request_timeout_seconds=60, **place) as dsh:
        yield reopen
