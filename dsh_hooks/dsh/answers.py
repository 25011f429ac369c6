"""Turns the bridge's samples of streams, answers and tool calls into calls on the host."""

from collections.abc import Callable, Mapping
from typing import Any

from dsh_hooks.dsh.harness import DshHarness
from dsh_hooks.dsh.peer import Handler
from dsh_hooks.host.answers import AnswerChecks
from dsh_hooks.model.answers import AnswerSample, GoOn, StreamSample, ToolUse
from dsh_hooks.model.values import Request
from dsh_hooks.model.wire import converter

Params = Mapping[str, Any]


def answer_handlers(
    checks: AnswerChecks,
    harness: DshHarness,
    running: Mapping[str, Request],
    read_request: Callable[[Params], Request],
) -> dict[str, Handler]:
    """`running` has the requests that this host admitted. Any answer is checked, though."""

    def check_stream(params: Params) -> object:
        if request := running.get(params["id"]):
            sample = converter.structure(params["sample"], StreamSample)
            return converter.unstructure(checks.check_stream(request, sample))
        return None

    def check_answer(params: Params) -> object:
        request = read_request(params["request"])
        verdict = checks.check_answer(request, converter.structure(params["answer"], AnswerSample))
        if isinstance(verdict, GoOn):
            return {"goOn": verdict.message}
        return verdict and {"failure": converter.unstructure(verdict)}

    def tool_finished(params: Params) -> None:
        checks.tool_finished(harness.session(params["session"]), ToolUse(**params["use"]))

    return {"checkStream": check_stream, "checkAnswer": check_answer, "toolFinished": tool_finished}
