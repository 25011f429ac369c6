"""Asks the plugins about what a model writes, and tells them what its tools return."""

from collections.abc import Callable
from typing import Any

from attrs import evolve

from dsh_hooks.model.answers import AnswerSample, GoOn, StreamSample, ToolUse
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable
from dsh_hooks.model.values import Failure, Request, Session

MAX_MESSAGE_LENGTH = 4000


class AnswerChecks:
    """A harness reaches it as `host.answers`. `hooks` gives pluggy's hook relay."""

    def __init__(self, hooks: Callable[[], Any]) -> None:
        self._hooks = hooks

    def check_stream(self, request: Request, sample: StreamSample) -> Failure | None:
        """Call it every two seconds while a request runs. A failure means: abandon the request."""
        failure = self._hooks().check_stream(
            sample=sample, request=request, session=request.session
        )
        return failure and _finished(failure, billed=sample.part is not None)

    def check_answer(self, request: Request, answer: AnswerSample) -> Failure | GoOn | None:
        """Call it before `request_finished`, for an answer that was begun and will run no tool."""
        verdict = self._hooks().check_answer(
            answer=answer, request=request, session=request.session
        )
        if isinstance(verdict, Failure):
            return _finished(verdict, billed=True)
        return verdict if isinstance(verdict, GoOn) and request.purpose == "agent" else None

    def tool_finished(self, session: Session, use: ToolUse) -> None:
        self._hooks().tool_finished(use=use, session=session)


def _finished(failure: Failure, billed: bool) -> Failure:
    """The message may quote the model, and goes to logs and terminals."""
    message = printable(redact(failure.message), MAX_MESSAGE_LENGTH)
    return evolve(failure, message=message, billed=billed)
