"""The watchdog's hookimpls: they turn what they see into failures, and answer those."""

from collections import defaultdict
from functools import partial

from dsh_hooks import (
    AnswerSample,
    Context,
    Decision,
    Defer,
    Failure,
    GoOn,
    Outcome,
    Request,
    Session,
    SessionEvent,
    Stop,
    StreamSample,
    ToolUse,
    bilingual,
    hookimpl,
    printable,
    redact,
)
from dsh_hooks.signals import GaveUp, Resumed, Waiting
from dsh_watchdog import answers, cuts, problems, remedies
from dsh_watchdog.problems import Problem
from dsh_watchdog.remedies import Step
from dsh_watchdog.settings import WatchdogSettings
from dsh_watchdog.streams import StreamWatch
from dsh_watchdog.tool_loops import ToolLoop

SHOW_WAITING_AFTER = 60
CUT_CODES = {"STREAM_CLOSED", "TRANSPORT", "TIMEOUT", "SERVER", "MALFORMED_RESPONSE"}
# A session waits for these requests. Whoever sends any other kind sets its own time limit.
WATCHED_PURPOSES = ("agent", "compaction")


class Watchdog:
    Settings = WatchdogSettings
    # Ahead of the plugins that would take a broken answer for a fault of the request.
    priority = -150

    def __init__(self, context: Context[WatchdogSettings]) -> None:
        self._context = context
        self._steps: dict[str, Step] = {}
        self._tool_loops: defaultdict[str, ToolLoop] = defaultdict(ToolLoop)
        self._streams: dict[str, StreamWatch] = {}
        self._usage = cuts.UsageHabits()
        self._parents: dict[str, str] = {}
        """Of the sub-agents that are working."""

    @hookimpl
    def plugin_start(self) -> None:
        self._context.on(GaveUp, self._tell_the_parent)

    def _tell_the_parent(self, stop: GaveUp) -> None:
        """dsh says only that a sub-agent failed, and its parent would start another."""
        if parent := self._parents.pop(stop.session_id, None):
            reason = printable(stop.reason)
            text = f"{problems.MARK}Sub-agent {stop.session_id} was stopped: {reason}"
            self._context.spawn(partial(remedies.tell_if_open, self._context, parent, text))

    @hookimpl
    def check_stream(self, sample: StreamSample, request: Request) -> Failure | None:
        if request.purpose not in WATCHED_PURPOSES:
            return None
        settings, now = self._context.settings, self._context.clock.now()
        stream = self._streams.setdefault(request.id, StreamWatch(now))
        stream.add(sample, now)
        step, silence = self._step(request), now - stream.progressed_at
        deadline = settings.stall_timeout_ms / 1000 * 2 ** min(step.timeouts, 20)
        if stream.begun and 0 < deadline <= silence:
            return self._found(request, problems.STALL.quoting(f"no output for {silence:.0f} s"))
        # Text or a file may be meant to repeat. If so it does again, and gets longer to end in.
        trusted = sample.part != "reasoning" and problems.REPETITION.code not in step.told
        patience = 3 ** step.failures[problems.REPETITION.code] if trusted else 1
        if settings.stop_loops and stream.is_looping(patience):
            return self._found(request, problems.REPETITION.quoting(sample.tail[-80:]))
        self._show_waiting(request, stream, silence >= SHOW_WAITING_AFTER)
        return None

    def _show_waiting(self, request: Request, stream: StreamWatch, waiting: bool) -> None:
        if waiting == stream.shown_as_waiting:
            return
        stream.shown_as_waiting, session_id = waiting, request.session.id
        cause = bilingual("no output from {r}", "{r} 暂无输出", r=request.route)
        began = Waiting(session_id, "answer", self._context.name, cause, None)
        self._context.emit(began if waiting else Resumed(session_id))

    @hookimpl
    def check_answer(self, answer: AnswerSample, request: Request) -> Failure | GoOn | None:
        verdict = answers.refusal(answer) or answers.overflow(answer, request)
        # A summary or a probe that is only an error would do as much harm as a step's answer.
        if verdict is None and self._context.settings.check_answers:
            classify = partial(
                self._context.host.classify_failure, response=None, provider=request.provider
            )
            verdict = answers.error_as_text(answer, classify)
        if isinstance(verdict, Problem):
            return self._found(request, verdict)
        if isinstance(verdict, Failure):
            return verdict
        if request.purpose != "agent":
            return self._check_outside_step(answer, request)
        if answers.is_unfinished(answer):
            return self._check_unfinished(answer, request)
        if answer.failure is not None:
            self._count_cut(answer, answer.failure, request)
        elif self._context.settings.check_answers:
            problem = answers.broken(answer) or self._check_for_cut(answer, request)
            return self._found(request, problem) if problem else None
        return None

    def _check_outside_step(self, answer: AnswerSample, request: Request) -> Failure | None:
        if answer.ending != "stop" or not self._context.settings.check_answers:
            return None
        # dsh offers its tools with a compaction too, and would keep the markup as the summary.
        if request.purpose == "compaction" and answers.is_leak(answer):
            return problems.LEAKED_TOOL_CALL.failure
        # A variant of a step that gets no answer must be judged as the step was.
        if request.purpose == "experiment" and answers.has_no_words(answer):
            doubted = self._step(request).failures[problems.NO_ANSWER.code]
            return problems.NO_ANSWER.failure if doubted else None
        return None

    def _check_unfinished(self, answer: AnswerSample, request: Request) -> Failure | GoOn | None:
        context, problem = self._context, answers.not_worth_continuing(answer)
        # As in a stream, text that repeats is believed when the resend repeats too.
        doubted = not self._step(request).failures[problems.REPETITION.code]
        if not problem and doubted and context.settings.stop_loops:
            problem = problems.REPETITION if answers.ends_in_a_loop(answer) else None
        if problem is not None:
            return self._found(request, problem)
        if answer.continuations < context.settings.max_continuations:
            line = bilingual(
                "The answer stopped short, so the model was asked to go on.",
                "回答未写完，已让模型续写。",
            )
            if answer.continuations == 0:
                context.spawn(partial(context.host.report_remedy, request.session.id, "tell", line))
            return GoOn(problems.GO_ON)
        if answer.ending != "limit":
            return self._found(request, problems.NEVER_ENDS)
        # No failure, so that the text is kept. The turn then ends as `max-tokens`.
        reason = remedies.stop_reason(problems.NEVER_ENDS)
        session_id = request.session.id
        context.spawn(partial(context.host.give_up, session_id, reason), session_id=session_id)
        return None

    def _count_cut(self, answer: AnswerSample, failure: Failure, request: Request) -> None:
        if failure.code in CUT_CODES and answer.output.part is not None:
            step = self._step(request)
            step.cuts += 1
            step.long_cuts += answer.tool_calls > 0 or answer.output.length >= remedies.LONG_ANSWER

    def _check_for_cut(self, answer: AnswerSample, request: Request) -> Problem | None:
        step, text = self._step(request), answer.text
        if self._usage.is_missing(request, answer):
            # A whole new answer to our message comes from a model, on a route that has changed.
            answered = problems.NO_USAGE.code in step.told and text not in step.texts_without_usage
            step.texts_without_usage.add(text)
            return None if answered and cuts.looks_whole(text) else problems.NO_USAGE
        if cuts.stops_mid_sentence(text):
            return problems.CUT_SHORT.quoting(text[-40:])
        made_up = self._usage.is_made_up(request, answer) and not cuts.looks_whole(text)
        # These signs are too weak for more than one resend.
        if (made_up or cuts.may_stop_short(text)) and not step.failures[problems.CUT_SHORT.code]:
            return problems.CUT_SHORT.quoting(text[-40:])
        return None

    @hookimpl
    def request_finished(self, request: Request, outcome: Outcome) -> None:
        if stream := self._streams.pop(request.id, None):
            self._show_waiting(request, stream, False)
        if outcome.failure is None:
            if request.purpose == "agent" and not outcome.cancelled:
                self._usage.add(request, outcome)
        elif outcome.failure.code == "TIMEOUT" and request.purpose in WATCHED_PURPOSES:
            self._step(request).timeouts += 1

    @hookimpl(tryfirst=True)
    def agent_request_error(
        self, failure: Failure, request: Request, session: Session
    ) -> Decision | Defer[Decision] | None:
        if not failure.billed:
            return None
        step = self._step(request)
        if step.found is None or step.found[0] != request.id:
            return remedies.remedy_for_cuts(self._context, session.id, step)
        problem = step.found[1]
        decision = remedies.remedy(self._context, request, step, problem)
        if isinstance(decision, Stop) and problem is problems.NO_USAGE:
            # So that a route that has stopped reporting usage is not held to it for ever.
            self._usage.add(request, Outcome())
        return decision

    @hookimpl
    def tool_finished(self, use: ToolUse, session: Session) -> None:
        context = self._context
        if not context.settings.stop_loops:
            return
        loop = self._tool_loops[session.id]
        loop.add(use)
        if loop.needs_telling:
            loop.requests_since_told = 0
            advice, cause = problems.STOP_REPEATING, _loop_cause(use)
            context.spawn(partial(remedies.tell, context, session.id, advice, cause))

    @hookimpl
    def admit_request(self, request: Request, session: Session) -> Stop | None:
        if session.subagent and session.parent:
            self._parents[session.id] = session.parent
        loop = self._tool_loops.get(session.id)
        if loop is None or loop.requests_since_told is None or request.purpose != "agent":
            return None
        if loop.is_hopeless and loop.last and self._context.settings.stop_loops:
            reason = bilingual(
                "{cause}. It went on after it was told. Its last result was: {result}",
                "{cause}。提醒后仍未停止。最后一次结果：{result}",
                cause=_loop_cause(loop.last),
                result=printable(redact(loop.last.result), 200),
            )
            return Stop(reason)
        loop.requests_since_told += 1
        return None

    @hookimpl
    def turn_end(self, session: Session) -> None:
        self._forget(session)

    @hookimpl
    def session_event(self, session: Session, event: SessionEvent) -> None:
        if event.kind in ("user-message", "closed"):
            self._tool_loops.pop(session.id, None)
        if event.kind == "closed":
            self._forget(session)

    def _forget(self, session: Session) -> None:
        self._steps.pop(session.id, None)
        self._usage.forget(session.id)
        self._parents.pop(session.id, None)
        self._tool_loops.pop(session.id, None)

    def _step(self, request: Request) -> Step:
        step, position = self._steps.get(request.session.id), (request.turn, request.step)
        if step is None or step.position != position:
            step = self._steps[request.session.id] = Step(position)
        return step

    def _found(self, request: Request, problem: Problem) -> Failure:
        if request.purpose in WATCHED_PURPOSES:
            self._step(request).found = request.id, problem
        return problem.failure


def _loop_cause(use: ToolUse) -> str:
    return bilingual(
        "the model is in a loop, repeating the same tool calls ({name}) with the same results",
        "模型陷入循环，反复进行相同的工具调用（{name}）且结果不变",
        name=printable(use.name, 80),
    )
