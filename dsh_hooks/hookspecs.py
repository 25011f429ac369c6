"""The hooks that plugins implement.

A hookimpl is a plain `def` that names any of its hook's arguments. It may always add `context`,
its own plugin's `Context`. A hook is called in one of three ways:

- *Everyone* is asked, and a wrapper sees the list of their answers.
- The *first answer* that is not `None` ends the call.
- In a *waterfall*, each is given the value as the one before it left it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import pluggy
lazy import click

from dsh_hooks.model.answers import AnswerSample, GoOn, StreamSample, ToolUse
from dsh_hooks.model.decisions import Decision, Defer, Hold, Postpone, Retry, Stop
from dsh_hooks.model.routes import Route
from dsh_hooks.model.values import (
    Action,
    Attempts,
    Cooldowns,
    Failure,
    Finding,
    Outcome,
    Prompt,
    Request,
    RequestConfig,
    Response,
    RetryPolicy,
    Session,
    SessionEvent,
    TurnEnd,
)

PROJECT = "dsh_hooks"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


class Hooks:
    """The hooks, in the order of a request's life and then of a plugin's."""

    @hookspec(firstresult=True)
    def system_prompt_assemble(self, session: Session, prompt: Prompt) -> Prompt | None:
        """Called before each step, as a waterfall.

        Return a changed copy of `prompt`, the system prompt, or `None` to leave it.
        """

    @hookspec(firstresult=True)
    def agent_request(self, session: Session, config: RequestConfig) -> RequestConfig | None:
        """Called before each attempt of a step, as a waterfall.

        Return a changed copy of `config`, the model and its options, or `None` to leave it.
        A change lasts for one attempt.
        """

    @hookspec
    def may_transform(self, session: Session) -> bool | None:
        """Called as each request is admitted, about the step that will follow its success.

        Return False if you will not change that step's prompt or request. dsh then skips two
        round trips to Python. Any other answer, or none, means that you may.
        """

    @hookspec
    def admit_request(self, request: Request, session: Session) -> Hold | Stop | None:
        """Called before any model request is sent. `request.purpose` says what it is for.

        Return a `Hold` to keep it back, a `Stop` to refuse it, or `None` to let it go.
        """

    @hookspec
    def reserve_request(self, request: Request, session: Session) -> Hold | None:
        """Called once every hold of `admit_request` is over, as the last thing before sending.

        Take a share of a rate limit here, and return a `Hold` if that means waiting for a turn.
        """

    @hookspec
    def request_answering(self, request: Request, session: Session) -> None:
        """Called at a request's first output, if the route's last request to end had failed.

        It is the earliest sign that an outage is over.
        """

    @hookspec(firstresult=True)
    def check_stream(
        self, sample: StreamSample, request: Request, session: Session
    ) -> Failure | None:
        """Called every two seconds while any model request runs, also if nothing has come.

        Return a `Failure` to abandon the request and fail it with that, or `None` to let it run.
        """

    @hookspec(firstresult=True)
    def classify_failure(
        self, failure: Failure, response: Response | None, provider: str
    ) -> Failure | None:
        """Called when any model request fails, before another hook sees the failure.

        `failure` is the harness's reading, and `response` what the provider sent, if anything.
        Return a corrected copy, or `None` to leave it to the next plugin.
        """

    @hookspec(firstresult=True)
    def check_answer(
        self, answer: AnswerSample, request: Request, session: Session
    ) -> Failure | GoOn | None:
        """Called when an answer is over and will run no tool, before it enters the history.

        That includes one that broke off with an error. Return a `Failure` to discard the answer
        and fail the request, `GoOn` to have the model continue it, or `None` to leave it.
        """

    @hookspec
    def request_finished(self, request: Request, session: Session, outcome: Outcome) -> None:
        """Called once after every `admit_request`, also if the request was never sent.

        Count here, and release what you reserved: not every plugin sees `agent_request_error`.
        """

    @hookspec(firstresult=True)
    def retry_policy(self, policy: RetryPolicy) -> RetryPolicy | None:
        """Called before `agent_request_error` if the provider has a retry policy, as a waterfall.

        Return a changed copy of `policy`, or `None` to leave it.
        """

    @hookspec(firstresult=True)
    def agent_request_error(
        self,
        failure: Failure,
        request: Request,
        session: Session,
        retries: Mapping[str, int],
        policy: RetryPolicy | None,
        attempts: Attempts,
    ) -> Decision | Defer[Decision] | None:
        """Called when a step's request has failed, to decide what follows.

        `retries` counts this step's retries by plugin, `policy` is the provider's own, and
        `attempts` says how the step has fared. Return `Retry` or `Stop`, `Defer` to await
        something first, or `None` to ask the next plugin. A wrapper sees the final decision.
        """

    @hookspec
    def tool_finished(self, use: ToolUse, session: Session) -> None:
        """Called when a tool call of the model has its result. The agent does not wait for it."""

    @hookspec(firstresult=True)
    def compaction_error(
        self, request: Request, failure: Failure, failed: int
    ) -> Retry | Defer[Retry] | None:
        """Called when the harness's own request for a summary has failed, for the `failed`th time.

        Return `Retry` to resend it, `Defer` to await something first, or `None` to let it fail.
        """

    @hookspec
    def turn_end(self, session: Session, end: TurnEnd) -> None:
        """Called when a turn has ended, in any way. A continue or a migration may still follow."""

    @hookspec
    def session_event(self, session: Session, event: SessionEvent) -> None:
        """Called when a turn starts, the user writes, picks a model or stops, or a session closes.

        Forget a session when `event.kind` is `closed`.
        """

    @hookspec(firstresult=True)
    def previous_session(self, session_id: str) -> str | None:
        """Called when the host first meets a top-level session.

        If you once handed it the task of another, return that one's id. The two then have the
        same `Session.task`, also after a restart.
        """

    @hookspec(firstresult=True)
    def permit_action(self, action: Action) -> Postpone | Defer[Postpone] | None:
        """Called when a plugin is about to continue or migrate a session.

        Return `Postpone` to put that off, `Defer` to await something first, or `None` to agree.
        """

    @hookspec
    def action_finished(self, action: Action, succeeded: bool) -> None:
        """Called once after every `permit_action`. It has not `succeeded` if it was put off."""

    @hookspec(firstresult=True)
    def current_cooldowns(self) -> Cooldowns | None:
        """Called when a page wants to show why actions are put off. Return that, or `None`."""

    @hookspec
    def add_hookspecs(self) -> object:
        """Called once, as the plugin loads.

        Return a module or class whose functions are marked with `hookspec`. Other plugins can
        then implement them, and you call them through `context.host.hook`.
        """

    @hookspec
    def plugin_start(self) -> None:
        """Called when the plugin becomes active. Connect to signals and spawn work here."""

    @hookspec
    def plugin_stop(self) -> None:
        """Called when the plugin is disabled or the host closes. Its work is then cancelled."""

    @hookspec
    def plugin_status(self) -> Mapping[str, Any] | None:
        """Called whenever the host's status is read. Return your state as a JSON object."""

    @hookspec
    def http_routes(self) -> Sequence[Route] | None:
        """Called when the plugins change. Return routes for dsh to serve behind its login."""

    @hookspec
    def cli_commands(self) -> Sequence[click.Command] | None:
        """Called when `dsh-hooks` is given a subcommand that is not its own, or none.

        Return click commands. The plugin is loaded for them, but not started.
        """

    @hookspec
    def doctor_checks(self) -> Sequence[Finding] | None:
        """Called by `dsh-hooks doctor`, with the plugin loaded but not started.

        Return a `Finding` for each thing that you checked.
        """


HOOK_NAMES = tuple(name for name in vars(Hooks) if not name.startswith("_"))

# The argument that each waterfall passes from one hookimpl to the next.
WATERFALLS = {
    "system_prompt_assemble": "prompt",
    "agent_request": "config",
    "retry_policy": "policy",
}

# What a hook may answer besides None. Other hooks' answers are not checked.
# A hook that takes a `Defer` is awaited by its caller.
ANSWER_TYPES: dict[str, tuple[type, ...]] = {
    "system_prompt_assemble": (Prompt,),
    "agent_request": (RequestConfig,),
    "may_transform": (bool,),
    "admit_request": (Hold, Stop),
    "reserve_request": (Hold,),
    "check_stream": (Failure,),
    "classify_failure": (Failure,),
    "check_answer": (Failure, GoOn),
    "retry_policy": (RetryPolicy,),
    "agent_request_error": (Retry, Stop, Defer),
    "compaction_error": (Retry, Defer),
    "previous_session": (str,),
    "permit_action": (Postpone, Defer),
    "current_cooldowns": (Cooldowns,),
    "plugin_status": (dict,),
    "http_routes": (list, tuple),
    "cli_commands": (list, tuple),
    "doctor_checks": (list, tuple),
}
