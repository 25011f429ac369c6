"""What every `Harness` must do. Subclass `HarnessContract`, and supply a `rig` fixture."""

from collections.abc import Generator

import pytest
from attrs import evolve

from dsh_hooks import (
    Failure,
    HarnessError,
    Hold,
    Message,
    Outcome,
    Prompt,
    Request,
    RequestConfig,
    RequestFailed,
    Retry,
    Section,
    SessionEvent,
    Stop,
    TurnEnd,
    UnknownSession,
    hookimpl,
)
from dsh_hooks.signals import Waiting
from dsh_hooks.testing import Rig, Status, file_task


class Recorder:
    """Sees everything, retries `SERVER` after `delay`, and stops at `AUTH`."""

    def __init__(self, delay: float = 1) -> None:
        self.delay = delay
        self.hold: Hold | None = None
        self.events: list[str] = []
        self.ends: list[TurnEnd] = []
        self.finished: list[tuple[Request, Outcome]] = []

    @hookimpl(tryfirst=True)
    def agent_request_error(self, failure: Failure) -> Retry | Stop | None:
        if failure.code == "AUTH":
            return Stop("no key")
        return Retry(self.delay) if failure.code == "SERVER" else None

    @hookimpl
    def admit_request(self) -> Hold | None:
        return self.hold

    @hookimpl
    def request_finished(self, request: Request, outcome: Outcome) -> None:
        self.finished.append((request, outcome))

    @hookimpl
    def session_event(self, event: SessionEvent) -> None:
        self.events.append(event.kind)

    @hookimpl
    def turn_end(self, end: TurnEnd) -> None:
        self.ends.append(end)


class Transformer:
    @hookimpl(wrapper=True)
    def system_prompt_assemble(self) -> Generator[None, Prompt, Prompt]:
        prompt = yield
        return evolve(prompt, sections=(*prompt.sections, Section("ours", "Be {{brief}}.")))

    @hookimpl(wrapper=True)
    def agent_request(self) -> Generator[None, RequestConfig, RequestConfig]:
        return evolve((yield), max_tokens=4321)


def _stuck(rig: Rig) -> str:
    """A session that has done one step, and is in a long backoff."""
    rig.provider.script(None, Status(503))
    session_id = rig.send(file_task("a", 2))
    rig.until(lambda: rig.signals(Waiting))
    return session_id


class HarnessContract:
    def test_a_task_runs_its_tools_and_is_reported_in_full(self, rig: Rig) -> None:
        recorder = Recorder()
        result = rig.start(recorder).run(file_task("a", 2))
        assert (result.finished, result.text) == (True, "Finished a.")
        assert recorder.events == ["user-message", "turn-started"]
        assert [(end.kind, end.turn) for end in recorder.ends] == [("completed", 1)]
        requests = [request for request, outcome in recorder.finished if outcome.succeeded]
        assert [request.step for request in requests] == [1, 2, 3]
        assert 0 < requests[0].history_tokens < requests[2].history_tokens < requests[2].tokens
        history = rig.history(result.session_id)
        step = ["assistant", "call", "result"]
        assert [entry.kind for entry in history] == ["user", *step, *step, "assistant"]
        assert history[0].text == file_task("a", 2)
        assert (history[2].text, history[2].arguments["file_path"]) == ("write", "a-1.txt")
        assert history[3].id == history[2].id

    def test_a_retry_resends_the_step_and_a_stop_ends_the_turn(self, rig: Rig) -> None:
        recorder = Recorder()
        rig.start(recorder).provider.script(None, Status(503), Status(503), None, Status(401))
        result = rig.run(file_task("a", 3))
        assert [request.step for request, _ in recorder.finished] == [1, 2, 2, 2, 3]
        assert rig.provider.written == ["a-1.txt", "a-2.txt"]
        assert result.end.failure is not None
        assert (result.end.kind, result.end.failure.code) == ("error", "AUTH")
        assert recorder.ends[0].stop_reason == "no key"

    def test_transformed_prompt_and_request_reach_the_provider(self, rig: Rig) -> None:
        assert rig.start(Transformer).run().finished
        assert "Be {{brief}}." in rig.provider.calls[0].system
        assert rig.provider.calls[0].max_tokens == 4321

    def test_the_users_stop_ends_a_backoff_and_a_hold(self, rig: Rig) -> None:
        recorder = Recorder(delay=100_000)
        session_id = _stuck(rig.start(recorder))
        rig.wait(rig.harness.cancel(session_id))
        assert rig.finish(session_id).end.by_user
        assert "stopped" in recorder.events
        recorder.hold = Hold(lambda: rig.clock.sleep(100_000), "not yet")
        rig.send("Go on.", session_id)
        rig.until(lambda: rig.signals(Waiting)[-1].cause == "not yet")
        rig.wait(rig.harness.cancel(session_id))
        assert rig.finish(session_id).end.kind == "aborted"
        assert len(rig.provider.calls) == 2
        assert recorder.finished[-1][1].cancelled
        assert not rig.host.activity.waits

    def test_a_suspended_session_queues_messages_until_released(self, rig: Rig) -> None:
        session_id = _stuck(rig.start(Recorder(delay=100_000)))
        rig.wait(rig.harness.suspend(session_id))
        rig.send("Go on.", session_id)
        rig.advance(5)
        state = rig.wait(rig.harness.inspect(session_id))
        assert not state.running
        assert state.last_end == TurnEnd("aborted", 1, by_user=False)
        assert [message.text for message in state.queued] == ["Go on."]
        rig.wait(rig.harness.release(session_id))
        rig.until(lambda: rig.provider.written == ["a-1.txt", "a-2.txt"])

    def test_a_handover_moves_the_queue_to_one_successor(self, rig: Rig) -> None:
        old = _stuck(rig.start(Recorder(delay=100_000)))
        rig.send("Dropped.", old)
        rig.send("Kept.", old)
        harness, handoff = rig.harness, Message("Take over.")
        rig.wait(harness.create_successor(old, "successor"))
        with pytest.raises(HarnessError):
            rig.wait(harness.hand_over(old, "successor", handoff, ()))
        rig.wait(harness.suspend(old))
        rig.wait(harness.create_successor(old, "successor"))
        before = rig.wait(harness.inspect(old))
        rig.wait(harness.hand_over(old, "successor", handoff, [before.queued[0].id]))
        rig.wait(harness.release(old))
        assert rig.finish(old).session_id == "successor"
        said = [(each.kind, each.text) for each in rig.history("successor") if each.id]
        assert said == [("automatic", "Take over."), ("user", "Kept.")]
        assert rig.wait(harness.inspect(old)).queued == ()
        after = rig.wait(harness.inspect("successor"))
        assert (after.config, after.cwd) == (before.config, before.cwd)
        assert after.permissions == before.permissions

    def test_replaced_history_is_hidden_from_the_model_and_kept_in_the_log(self, rig: Rig) -> None:
        session_id = _stuck(rig.start(Recorder(delay=100_000)))
        rig.wait(rig.harness.replace_history(session_id, Message("Start afresh.")))
        rig.wait(rig.harness.note(session_id, "For the user's eyes."))
        rig.host.wake(session_id)
        result = rig.finish(session_id)
        assert (result.finished, result.end.turn) == (True, 1)
        seen = rig.provider.calls[-1].conversation
        assert "Start afresh." in seen
        assert "a-1.txt" not in seen
        assert "user's eyes" not in seen
        assert rig.history(session_id)[0].text == file_task("a", 2)

    def test_complete_asks_once_with_no_history(self, rig: Rig) -> None:
        recorder = Recorder()
        session_id = rig.start(recorder).run(file_task("a", 1)).session_id
        assert rig.wait(rig.harness.complete(session_id, "Hello.", 7, "probe")) == "ok"
        call = rig.provider.calls[-1]
        assert (call.conversation.strip(), call.max_tokens, call.working) == ("Hello.", 7, False)
        rig.provider.rule = lambda call: Status(429)
        with pytest.raises(RequestFailed, match="RATE_LIMIT"):
            rig.wait(rig.harness.complete(session_id, "Hello.", 7, "probe"))
        assert [request.purpose for request, _ in recorder.finished[-2:]] == ["probe", "probe"]

    def test_an_unknown_session_is_refused(self, rig: Rig) -> None:
        rig.start()
        with pytest.raises(UnknownSession):
            rig.wait(rig.harness.inspect("nobody"))
        with pytest.raises(UnknownSession):
            rig.history("nobody")
        with pytest.raises(UnknownSession):
            rig.wait(rig.harness.send("nobody", Message("Hello.")))
