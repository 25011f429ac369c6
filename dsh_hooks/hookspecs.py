"""The hook specifications. A hookimpl takes any subset of its hook's arguments."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import pluggy

from dsh_hooks.model.decisions import Decision, Defer, Hold, Postpone, Retry, Stop
from dsh_hooks.model.routes import Route
from dsh_hooks.model.values import (
    Action,
    Failure,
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

if TYPE_CHECKING:
    from dsh_hooks.host.context import Context

PROJECT = "dsh_hooks"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

AnyContext: TypeAlias = "Context[Any]"


class Hooks:
    """Every hook also offers `context`: the called plugin's own settings and services."""

    @hookspec(firstresult=True)
    def agent_request_error(
        self,
        failure: Failure,
        request: Request,
        session: Session,
        retries: Mapping[str, int],
        policy: RetryPolicy | None,
        context: AnyContext,
    ) -> Decision | Defer[Decision] | None:
        """Decide what follows a failed step. `retries` counts this step's retries by plugin."""

    @hookspec
    def turn_end(self, session: Session, end: TurnEnd, context: AnyContext) -> None:
        """A turn has ended, in any way."""

    @hookspec(firstresult=True)
    def system_prompt_assemble(
        self, session: Session, prompt: Prompt, context: AnyContext
    ) -> Prompt | None:
        """Change the system prompt, before each step. Write it as a wrapper."""

    @hookspec(firstresult=True)
    def agent_request(
        self, session: Session, config: RequestConfig, context: AnyContext
    ) -> RequestConfig | None:
        """Change the model or its options, before each attempt. Write it as a wrapper."""

    @hookspec
    def may_transform(self, session: Session, context: AnyContext) -> bool | None:
        """False spares the session's next step your two hooks above, if this request succeeds."""

    @hookspec(firstresult=True)
    def classify_failure(
        self, failure: Failure, response: Response | None, provider: str, context: AnyContext
    ) -> Failure | None:
        """Correct the harness's reading of a failure, before any other hook sees it."""

    @hookspec
    def admit_request(
        self, request: Request, session: Session, context: AnyContext
    ) -> Hold | Stop | None:
        """Hold back or refuse a model request that is about to be sent."""

    @hookspec
    def request_finished(
        self, request: Request, session: Session, outcome: Outcome, context: AnyContext
    ) -> None:
        """Follows every `admit_request` once. Count here: `agent_request_error` skips plugins."""

    @hookspec
    def session_event(self, session: Session, event: SessionEvent, context: AnyContext) -> None:
        """A turn started, the user wrote, picked a model or stopped, or the session closed."""

    @hookspec(firstresult=True)
    def permit_action(
        self, action: Action, context: AnyContext
    ) -> Postpone | Defer[Postpone] | None:
        """Put off an action that another plugin is about to take."""

    @hookspec
    def action_finished(self, action: Action, succeeded: bool, context: AnyContext) -> None:
        """Follows every `permit_action` once, also when the action was put off."""

    @hookspec
    def http_routes(self, context: AnyContext) -> Sequence[Route] | None:
        """Declare routes, which dsh's web server serves behind its login."""

    @hookspec
    def plugin_status(self, context: AnyContext) -> Mapping[str, Any] | None:
        """Report state as JSON, under keys that no other plugin uses."""

    @hookspec
    def plugin_start(self, context: AnyContext) -> None:
        """The plugin is now active: connect to signals and spawn background work."""

    @hookspec
    def plugin_stop(self, context: AnyContext) -> None:
        """The plugin was disabled, or the host is closing. Its spawned work is then cancelled."""


HOOK_NAMES = tuple(name for name in vars(Hooks) if not name.startswith("_"))

# What a hook may answer besides None. The answers of the other hooks are ignored.
ANSWER_TYPES: dict[str, tuple[type, ...]] = {
    "agent_request_error": (Retry, Stop, Defer),
    "system_prompt_assemble": (Prompt,),
    "agent_request": (RequestConfig,),
    "may_transform": (bool,),
    "classify_failure": (Failure,),
    "admit_request": (Hold, Stop),
    "permit_action": (Postpone, Defer),
    "http_routes": (list, tuple),
    "plugin_status": (dict,),
}
