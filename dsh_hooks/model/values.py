"""What hooks are told. Durations are seconds and moments are epoch seconds."""

from collections.abc import Mapping
from typing import Literal

from attrs import Factory, field, frozen
from attrs.validators import (
    and_,
    deep_iterable,
    deep_mapping,
    gt,
    in_,
    instance_of,
    min_len,
    optional,
)

_text = instance_of(str)
_name = and_(_text, min_len(1))


@frozen
class Session:
    """One conversation of an agent."""

    id: str
    awaited: bool = False
    """A caller waits for this very session's answer, so cancelling it would fail that caller."""
    subagent: bool = False
    interactive: bool = False
    """A person types in it."""
    parent: str | None = None
    """The session that started this sub-agent, or that handed its task to this one."""
    task: str = Factory(lambda self: self.id, takes_self=True)
    """The id of the task's first session. Its successors and sub-agents all share it."""


@frozen
class Request:
    """One attempt to call a model."""

    id: str
    session: Session
    provider: str
    model: str
    turn: int = 0
    step: int = 0
    tokens: int = 0
    """The input's size, estimated at four bytes a token."""
    history_tokens: int = 0
    """The part of `tokens` that is conversation, as opposed to system prompt and tools."""
    max_tokens: int | None = None
    purpose: str = "agent"
    """`agent` for a step of the agent loop; else `compaction`, `probe`, `handoff` and so on."""

    @property
    def route(self) -> str:
        return f"{self.provider}/{self.model}"


@frozen
class Response:
    """What the provider sent, with lower-case header names and a bounded, decoded body."""

    status: int
    headers: Mapping[str, str] = field(factory=dict)
    body: str = ""


@frozen
class Failure:
    """Why a model request failed."""

    code: str = field(validator=_name)
    message: str = field(default="", validator=_text)
    status: int | None = None
    retry_after: float | None = field(default=None, validator=optional(gt(0)))
    """The provider's wait, where it can be believed."""
    limit: int | None = None
    requested: int | None = None
    used: int | None = None
    unit: Literal["tokens", "requests", "concurrent"] | None = None
    """What the limit counts."""
    window: float | None = None
    """The time over which the limit counts."""
    oversized: bool = False
    """The provider's numbers or words prove that this request alone exceeds a rate limit."""
    evidence: tuple[str, ...] = ()
    billed: bool = False
    """The provider began an answer, so the attempt cost money."""
    should_retry: bool | None = None
    """What the provider's `x-should-retry` header says."""
    harness_code: str = ""
    """The harness's own code, before any plugin corrected it."""
    address: str = ""
    """Where the request was sent, if the harness knows."""
    system_error: str = ""
    """Why the connection failed, in the system's own code, such as `ECONNREFUSED`."""


@frozen
class Attempts:
    """How a step has fared on its route so far, counting the failure in hand."""

    failed: int = 1
    billed: int = 0
    """How many of the failed attempts cost money."""
    alike: int = 1
    """How many of them failed with the same code as this one."""
    alike_since: float = 0
    """When the first of those failed."""
    codes: frozenset[str] = frozenset()
    """Every code that they failed with."""
    route_worked: bool = False
    """The route has answered some request, of any session, since the host started."""
    confirmed: bool = False
    """Resends have failed in the same way, so the failure may now be believed."""


@frozen
class Outcome:
    """How a request ended. With no failure and no cancel, it succeeded."""

    failure: Failure | None = None
    cancelled: bool = False
    """It was abandoned, or never sent, so it says nothing about the provider."""
    headers: Mapping[str, str] = field(factory=dict)
    """The response's rate-limit headers."""
    input_tokens: int | None = None
    """As the provider counted it, cached input included."""
    cached_tokens: int | None = None
    output_tokens: int | None = None

    @property
    def succeeded(self) -> bool:
        return self.failure is None and not self.cancelled

    @property
    def billed(self) -> bool:
        return self.succeeded or (self.failure is not None and self.failure.billed)


@frozen
class RetryPolicy:
    """A provider's own retry policy, with dsh's defaults."""

    mode: Literal["normal", "always"] = "normal"
    max_retries: int = 5
    retryable_codes: frozenset[str] = frozenset(
        {"EMPTY_RESPONSE", "RATE_LIMIT", "SERVER", "TIMEOUT", "TRANSPORT"}
    )
    initial_delay_ms: float = 500
    max_delay_ms: float = 10_000
    jitter_ratio: float = 0.1

    def covers(self, failure: Failure) -> bool:
        """Whether the policy retries this kind of failure, by our reading or the harness's own."""
        codes = self.retryable_codes
        return self.mode == "always" or failure.code in codes or failure.harness_code in codes


@frozen
class TurnEnd:
    """How a turn ended: `completed`, `error`, `aborted`, `max-tokens` or `blocked`."""

    kind: str
    turn: int = 0
    failure: Failure | None = None
    by_user: bool = False
    """An `aborted` turn was stopped by the user or the caller, not by a plugin."""
    stop_reason: str | None = None
    """The reason of the `Stop` that ended it, if one did."""


@frozen
class SessionEvent:
    """Something that happened to a session, outside its model requests."""

    kind: Literal["turn-started", "user-message", "model-picked", "stopped", "closed"]


@frozen
class RequestConfig:
    """The model and options of the next request."""

    provider: str = field(validator=_name)
    model: str = field(validator=_name)
    reasoning_effort: str | None = field(default=None, validator=optional(_text))
    max_tokens: int | None = field(default=None, validator=optional([instance_of(int), gt(0)]))

    @property
    def route(self) -> str:
        return f"{self.provider}/{self.model}"


@frozen
class Section:
    """A named part of the system prompt."""

    name: str = field(validator=_text)
    text: str = field(validator=_text)


@frozen
class Prompt:
    """The system prompt before it is rendered. The harness's sections may use `variables`."""

    sections: tuple[Section, ...] = field(default=(), validator=deep_iterable(instance_of(Section)))
    variables: Mapping[str, str] = field(factory=dict, validator=deep_mapping(_text, _text))


@frozen
class Action:
    """Something that a plugin is about to do to a session, if no other plugin objects."""

    kind: Literal["continue", "migrate"]
    session: Session
    provider: str
    urgent: bool = False
    """The user asked for it, or waiting cannot help."""


@frozen
class Cooldowns:
    """What is putting off automatic continues and migrations just now."""

    until: Mapping[str, float] = field(factory=dict)
    """When each provider's cooldown ends."""
    length: float = 0
    migrating: bool = False
    """Some session is being migrated."""
    migrated_at: float = 0


@frozen
class Finding:
    """One line of `dsh-hooks doctor`. A `FAIL` makes the command fail."""

    level: Literal["ok", "note", "FAIL"] = field(validator=in_(("ok", "note", "FAIL")))
    text: str = field(validator=_text)
