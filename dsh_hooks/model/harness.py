"""All that the host and its plugins know of an agent runtime."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Literal, Protocol
from uuid import uuid4

from attrs import field, frozen

from dsh_hooks.model.decisions import Retry
from dsh_hooks.model.experiments import Item, Mend, Variant
from dsh_hooks.model.values import Failure, Request, RequestConfig, Session, TurnEnd

AUTOMATIC_ID_PREFIX = "dsh-hooks-"
WITHHELD = "[withheld"


class HarnessError(Exception):
    """The harness could not do what it was asked."""


class UnknownSession(HarnessError):
    """There is no live or stored session with this id."""


class Unsupported(HarnessError):
    """This runtime cannot do that at all, so asking again is of no use."""


class RequestFailed(HarnessError):
    """A model request failed, and will not be retried."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(f"{failure.code}: {failure.message}")
        self.failure = failure


@frozen
class Message:
    """A message to an agent. The default id marks it as a plugin's, not the user's."""

    text: str
    id: str = field(factory=lambda: f"{AUTOMATIC_ID_PREFIX}{uuid4()}")
    plain: bool = True
    """It is in the user's role, and holds nothing but text."""
    attachments_of: tuple[str, ...] = ()
    """For a handoff: the ids of earlier messages whose images and files go with it."""

    @property
    def automatic(self) -> bool:
        return self.id.startswith(AUTOMATIC_ID_PREFIX)


@frozen
class Entry:
    """One item of a session's history.

    `user` is the user's own words, `automatic` a plugin's message and `report` another agent's.
    A `result` has the `id` of its `call`; a call with no result has an unknown outcome.
    A `gap` stands at each end of the steps that a reading has skipped.
    """

    kind: Literal[
        "user", "automatic", "report", "assistant", "call", "result", "todos", "summary", "gap"
    ]
    text: str = ""
    id: str = ""
    arguments: Mapping[str, str] = field(factory=dict)
    """A call's arguments. `text` is the tool's name."""
    failed: bool = False
    position: int = field(default=0, eq=False)
    """Its place in the session's log, which `Harness.history` fills in. It never changes."""


@frozen
class SessionState:
    """A session as it is now."""

    session: Session
    config: RequestConfig | None = None
    cwd: str | None = None
    preset: str | None = None
    permissions: str | None = None
    live: bool = True
    running: bool = False
    ties: tuple[str, ...] = ()
    """Work under way that no successor could take over: `sub-agents`, `jobs` or a `goal`."""
    turn: int = 0
    last_end: TurnEnd | None = None
    queued: tuple[Message, ...] = ()
    created: float = 0


class Harness(Protocol):
    """An agent runtime. Methods raise `UnknownSession`, or `HarnessError` for other trouble."""

    def account(self, provider: str) -> str:
        """A label for whatever else, beside its name, picks the provider's address and key.

        Processes share a provider's limits only if their labels agree. It is stored, so no secret.
        """

    async def inspect(self, session_id: str) -> SessionState:
        """Describe a live or stored session, and change nothing."""

    def history(self, session_id: str, ends: int | None = None) -> AsyncIterator[Sequence[Entry]]:
        """Read all that ever happened in a session, in pages, less what the harness injected.

        With `ends`, the harness may skip all steps but so many at each end. It skips no message.
        """

    async def shown_results(self, session_id: str) -> Mapping[int, int]:
        """The bytes of each tool result that the model sees now, by its entry's `position`.

        It is empty if the harness cannot rewrite results.
        """

    async def rewrite_results(self, session_id: str, texts: Mapping[int, str]) -> None:
        """Within a turn, show the model these texts in place of those in `shown_results`.

        `history` goes on giving the original, unless the new text begins with `[withheld`.
        """

    async def send(self, session_id: str, message: Message) -> None:
        """Queue a message, which starts a turn once the session is free."""

    async def tell(self, session_id: str, message: Message) -> None:
        """Add a message to the history just before the session's next request.

        It starts no turn and prolongs none: if a turn ends first, it is dropped.
        """

    async def cancel(self, session_id: str) -> None:
        """Stop the session as its user would. Queued messages stay."""

    async def wait_idle(self, session_id: str) -> None:
        """Return once neither the session nor a sub-agent of it is working."""

    async def suspend(self, session_id: str) -> None:
        """Cancel the session and its sub-agents, wait until they are idle, and keep them so.

        Messages queue up until `release`, the user's stop or the host's death.
        """

    async def release(self, session_id: str) -> None:
        """End a suspension, if there is one."""

    async def create_successor(self, session_id: str, successor_id: str) -> None:
        """Make an empty session with the same directory, tools, model, permissions and workspace.

        Repeating the call makes no second one.
        """

    async def hand_over(
        self,
        session_id: str,
        successor_id: str,
        message: Message,
        drop: Sequence[str],
        stopped: bool = False,
    ) -> None:
        """In one step, send `message` to the successor and empty a suspended session's queue.

        Queued messages follow `message`, except those whose ids are in `drop`.
        With `stopped`, the successor takes `message` and stops before it sends a request.
        """

    async def discard_queued(self, session_id: str, ids: Sequence[str]) -> None:
        """Take these messages out of the queue of a live or stored session."""

    async def replace_history(self, session_id: str, message: Message) -> None:
        """Make `message` the whole conversation of a suspended or failing session."""

    async def note(self, session_id: str, text: str) -> None:
        """Show the user a line in the session. The model does not see it."""

    async def complete(
        self,
        session_id: str,
        prompt: str,
        max_tokens: int,
        purpose: str,
        config: RequestConfig | None = None,
    ) -> str:
        """Ask a model once, with no history or tools. Raises `RequestFailed`.

        It is the model that `config` names, or else the one that the session last called.
        """

    async def request_items(self, session_id: str) -> Sequence[Item]:
        """The messages of the session's failed request, oldest first."""

    async def experiment(self, session_id: str, variant: Variant) -> None:
        """Send a variant of the session's failed request, and keep nothing of its answer.

        Returns once the provider begins to answer. Raises `RequestFailed` if it does not.
        """

    async def mend(self, session_id: str, mends: Mapping[str, Sequence[Mend]]) -> None:
        """Apply these mends, by item id, to the session's later requests. `*` is every item."""

    async def reconcile_workspaces(self) -> int:
        """List each top-level session in its directory's workspace, and count those added."""

    async def recover(self, request: Request) -> bool:
        """For the host: try the harness's own recoveries, and say whether to resend."""

    async def log_retry(self, request: Request, failure: Failure, retry: Retry) -> None:
        """For the host: show a scheduled retry in the harness's own display."""
