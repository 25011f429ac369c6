import asyncio

import pytest
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, RunContext, UsageLimits
from pydantic_ai.exceptions import ModelHTTPError, UsageLimitExceeded
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from dsh_hooks import RequestFailed, Session
from dsh_hooks.signals import Migrated, Waiting
from dsh_hooks.testing import (
    Answer,
    ConcurrencyLimit,
    Cut,
    Empty,
    FastClock,
    Garbled,
    ProviderServer,
    Reset,
    Rig,
    SizeLimit,
    Stall,
    Status,
    ToolCall,
    file_task,
)
from dsh_hooks.testing.contract import HarnessContract
from dsh_hooks_pydantic_ai import AgentHarness, supervise

FIRST_PARTY = ("coordinator", "migrate-on-429", "reconnect")
SPEED = 100


class AgentRig(Rig):
    """A real agent and the real OpenAI client, against the simulated provider."""

    patience = 30 * SPEED

    def __init__(self, home):
        super().__init__(home, FastClock(SPEED), asyncio.new_event_loop())
        self.url = self.resources.enter_context(ProviderServer(self.provider)).url
        self.written = []
        self.agent = Agent(self.model("first"), instructions="Be careful.", tools=[self.write])

    def model(self, name, max_retries=0):
        client = AsyncOpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=max_retries)
        self.resources.push_async_callback(client.close)
        return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=client))

    async def write(self, file_path: str, content: str) -> str:
        self.written.append(file_path)
        return "done"

    async def open(self, make_host, policy, awaited):
        self.awaited = awaited
        self.harness = AgentHarness(self.agent, [self.model("backup")], policy)
        self.host = self.harness.host = make_host(self.harness)
        await self.resources.enter_async_context(self.host)

    async def open_session(self, session_id):
        self.harness.open_session(Session(session_id, self.awaited))

    async def follow(self, session_id):
        return (await self.harness.follow(session_id)).session.id

    def ask(self, prompt, **options):
        return self.wait(self.harness.run(prompt, **options))


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    made = AgentRig(tmp_path)
    yield made
    made.close()


def files(count, name="a"):
    return [f"{name}-{number}.txt" for number in range(1, count + 1)]


class TestContract(HarnessContract):
    pass


def test_supervise_runs_the_installed_plugins(rig):
    async def main():
        async with supervise(rig.agent, home=rig.home, clock=rig.clock) as harness:
            return await harness.run(file_task("a", 1))

    rig.provider.script(None, *[Status(503)] * 7)
    assert rig.wait(main()).output == "Finished a."


@pytest.mark.parametrize("streamed", [False, True])
def test_no_fault_repeats_a_tool_call_or_a_message(rig, streamed):
    async def read(context, events):
        async for _ in events:
            pass

    faults = [Status(503), Status(429), Reset(), Garbled(), Status(200, body="<html>")]
    faults += [Garbled() if streamed else Cut()]  # The library takes a cut stream for a whole one.
    rig.start(*FIRST_PARTY).provider.script(*(each for fault in faults for each in (fault, None)))
    result = rig.ask(file_task("a", 6), event_stream_handler=read if streamed else None)
    assert (result.output, rig.written) == ("Finished a.", files(6))
    assert len(rig.retries()) == len(faults)
    assert len(result.all_messages()) == 14
    assert rig.provider.calls[-1].conversation.count("Write 6 files") == 1
    assert "never" not in rig.provider.calls[-1].conversation
    assert not rig.harness.sessions


def test_an_empty_answer_is_left_to_the_library_which_prompts_again(rig):
    rig.start(*FIRST_PARTY).provider.script(Empty())
    assert rig.ask("Say ok.").output == "ok"
    assert not rig.retries()


def test_an_outage_outlasts_the_librarys_own_limits_on_attempts(rig):
    rig.start("reconnect", settings={"reconnect": {"maxDelayMs": 1000}})
    rig.provider.script(None, *[Status(503)] * 110)
    assert rig.ask(file_task("a", 2)).output == "Finished a."
    assert (rig.written, len(rig.retries())) == (files(2), 110)


def test_the_callers_usage_limit_spans_retries(rig):
    rig.start().provider.script(*[None, Status(503)] * 5)
    with pytest.raises(UsageLimitExceeded):
        rig.ask(file_task("a", 5), usage_limits=UsageLimits(request_limit=3))
    assert rig.written == files(3)


def test_a_stated_wait_is_obeyed_and_the_clients_own_retries_are_off(rig):
    rig.start(*FIRST_PARTY).provider.script(Status(429, headers={"retry-after": "40"}))
    rig.ask("Say ok.", model=rig.model("first", max_retries=2))
    first, second = rig.provider.calls
    assert second.at - first.at >= 40
    assert rig.retries() == ["reconnect"]


def test_a_stalled_request_is_retried(rig):
    rig.start(settings={"dsh-hooks": {"firstDataTimeoutMs": 60_000}}).provider.script(Stall(9999))
    assert rig.ask("Say ok.").output == "ok"
    assert rig.signals(Waiting)[0].code == "TIMEOUT"


@pytest.mark.parametrize("mode", ["auto", "new-session"])
@pytest.mark.parametrize("explain", [True, False])
def test_an_oversized_run_is_handed_off_and_its_caller_gets_the_answer(rig, mode, explain):
    rig.start(*FIRST_PARTY, settings={"migrate-on-429": {"handoffMode": mode}})
    rig.provider.limit = SizeLimit(5000, explain)
    assert rig.ask(file_task("a", 5, tokens=1500)).output == "Finished a."
    assert rig.written == files(5)
    [moved] = rig.signals(Migrated)
    assert (moved.successor_id == moved.session_id) == (mode == "auto")
    assert "Be careful." in rig.provider.calls[-1].system
    assert not rig.harness.sessions


def test_concurrent_runs_are_paced_under_a_limit(rig):
    async def main():
        runs = [rig.harness.run(file_task(f"s{number}", 3)) for number in range(6)]
        return await asyncio.gather(*runs)

    rig.start(*FIRST_PARTY).provider.limit = ConcurrencyLimit(2, announce=True)
    rig.provider.latency = lambda call: 8
    assert [result.output for result in rig.wait(main())] == [f"Finished s{n}." for n in range(6)]
    assert len(rig.written) == len(set(rig.written)) == 18
    assert "coordinator" in {wait.by for wait in rig.signals(Waiting) if wait.kind == "hold"}


def test_giving_up_raises_the_failure(rig):
    rig.start(*FIRST_PARTY).provider.script(Status(401, "wrong key"))
    with pytest.raises(RequestFailed, match=r"AUTH.*wrong key"):
        rig.ask("Say ok.")


@pytest.mark.parametrize("error", [ValueError("mine"), ModelHTTPError(503, "a tool's own model")])
def test_a_tools_error_reaches_the_caller_and_is_not_retried(rig, error):
    async def write(file_path: str, content: str) -> str:
        rig.written.append(file_path)
        raise error

    rig.agent = Agent(rig.model("first"), tools=[write])
    with pytest.raises(type(error)) as raised:
        rig.start(*FIRST_PARTY).ask(file_task("a", 1))
    assert (raised.value, rig.written) == (error, files(1))


def test_cancelling_the_caller_stops_the_run(rig):
    async def main():
        async with rig.clock.timeout(50):
            await rig.harness.run("Say ok.")

    rig.start(*FIRST_PARTY).provider.rule = lambda call: Status(503)
    with pytest.raises(TimeoutError):
        rig.wait(main())
    assert not rig.harness.sessions
    assert not rig.host.activity.waits


def test_deps_history_attachments_and_typed_output_survive_a_retry(rig):
    class City(BaseModel):
        name: str

    def instructions(context: RunContext[str]) -> str:
        return f"The user is {context.deps}."

    rig.agent = Agent(
        rig.model("first"), deps_type=str, output_type=City, instructions=instructions
    )
    rig.provider.model = lambda call: Answer("", (ToolCall("final_result", {"name": "Oslo"}),))
    earlier = rig.start().ask("Name a city.", deps="travelling").all_messages()
    rig.provider.script(Status(503))
    picture = BinaryContent(b"pixels", media_type="image/png")
    result = rig.ask(["And this?", picture], deps="lost", message_history=earlier)
    assert result.output == City(name="Oslo")
    last = rig.provider.calls[-1]
    assert "The user is lost." in last.system + last.conversation
    assert [last.conversation.count(each) for each in ("a city", "And this?", "image/png")] == [
        1
    ] * 3


def test_the_fallback_plugin_moves_between_the_given_models(rig):
    pytest.importorskip("dsh_hooks_fallback")
    rig.start("fallback", settings={"fallback": {"models": "openai/not-given, openai/backup"}})
    rig.provider.rule = lambda call: Status(503) if call.model == "first" else None
    assert rig.ask(file_task("a", 2)).output == "Finished a."
    assert [call.model for call in rig.provider.calls if call.answer] == ["backup"] * 4
