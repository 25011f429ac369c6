"""Sessions whose turns are runs of a pydantic-ai agent."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any
from uuid import uuid4

from attrs import Factory, define
from pydantic_ai import Agent, AgentRunResult, capture_run_messages
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    UserContent,
    repair_messages,
)
from pydantic_ai.models import Model, infer_model
from pydantic_ai.usage import RunUsage

from dsh_hooks import (
    HarnessError,
    Host,
    LocalHarness,
    LocalSession,
    Message,
    RequestConfig,
    RequestFailed,
    RetryPolicy,
    Session,
)
from dsh_hooks_pydantic_ai import _translate as translate
from dsh_hooks_pydantic_ai._steps import Steps, ask, classified

DEFAULT_POLICY = RetryPolicy()


@define
class _Task[Output]:
    """One call of `run`, which a session's successors share."""

    options: dict[str, Any] = Factory(dict)
    result: AgentRunResult[Output] | None = None
    error: Exception | None = None


@define
class _Conversation[Output]:
    task: _Task[Output] = Factory(_Task)
    messages: list[ModelMessage] = Factory(list)
    read: int = 0
    """How many of the session's entries `messages` accounts for."""
    first_prompt: str | Sequence[UserContent] | None = None
    """The first message as it was given, since an entry holds only text."""

    def take_prompt(self, local: LocalSession) -> str | Sequence[UserContent] | None:
        """What the model has yet to be told. `None` resends the last request."""
        if local.visible_from >= self.read and local.visible_from > 0:
            self.messages, self.first_prompt = [], None
        fresh = local.entries[max(self.read, local.visible_from) :]
        self.read = len(local.entries)
        given, self.first_prompt = self.first_prompt, None
        texts = [entry.text for entry in fresh if entry.kind in ("user", "automatic")]
        if not texts:
            return None
        if given is None:  # A stopped turn may have left tool calls with no result.
            self.messages = repair_messages(self.messages)
        return given or "\n\n".join(texts)


class AgentHarness[Output](LocalHarness):
    """`models` are those that a plugin may switch to. `policy` stands for a provider's own."""

    def __init__(
        self,
        agent: Agent[Any, Output],
        models: Sequence[Model | str] = (),
        policy: RetryPolicy | None = DEFAULT_POLICY,
    ) -> None:
        super().__init__()
        self.agent = agent
        self.policy = policy
        self._models = {translate.config_of(each).route: each for each in map(infer_model, models)}
        self._conversations: dict[str, _Conversation[Output]] = {}

    def open_session(self, session: Session, **options: Any) -> LocalSession:
        """Make a session whose turns call `Agent.run` with these options."""
        chosen = options.get("model") or self.agent.model
        if chosen is None:
            raise HarnessError("the agent has no model; give it one, or pass model=")
        options["model"] = model = infer_model(chosen)
        options["usage"] = options.get("usage") or RunUsage()
        messages = list(options.pop("message_history", None) or ())
        entries = list(translate.entries_of(messages))
        self._conversations[session.id] = _Conversation(_Task(options), messages, len(entries))
        return self.open(LocalSession(session, translate.config_of(model), entries=entries))

    async def run(
        self, prompt: str | Sequence[UserContent], **options: Any
    ) -> AgentRunResult[Output]:
        """Like `Agent.run`. Raises `RequestFailed` if the plugins give up."""
        session = Session(f"session-{uuid4()}", awaited=True)
        local = self.open_session(session, **options)
        conversation = self._conversations[session.id]
        conversation.first_prompt = prompt
        try:
            await self.send(session.id, Message(translate.text_of(prompt), str(uuid4())))
            last = await self.follow(session.id)
        finally:
            await self._discard(local)
        if conversation.task.result is None:
            error = conversation.task.error or HarnessError("the run was stopped")
            for note in last.notes:
                error.add_note(note)
            raise error
        return conversation.task.result

    async def _discard(self, local: LocalSession | None) -> None:
        while local is not None:
            await self.cancel(local.session.id)
            await self.wait_idle(local.session.id)
            self.close(local.session.id)
            local = local.successor

    def close(self, session_id: str) -> None:
        super().close(session_id)
        del self._conversations[session_id]

    async def create_successor(self, session_id: str, successor_id: str) -> None:
        await super().create_successor(session_id, successor_id)
        task = self._conversations[session_id].task
        self._conversations.setdefault(successor_id, _Conversation(task))

    async def run_turn(self, local: LocalSession) -> None:
        conversation = self._conversations[local.session.id]
        task, steps = conversation.task, Steps(self, local, self._models)
        task.result = task.error = None
        try:
            # Toolsets, such as MCP servers, stay open between the runs.
            async with self.agent:
                while task.result is None:
                    task.result = await self._carry_on(local, conversation, steps)
        except Exception as error:
            task.error = error
            raise

    async def _carry_on(
        self, local: LocalSession, conversation: _Conversation[Output], steps: Steps
    ) -> AgentRunResult[Output] | None:
        """Run on from the last request, so that no tool runs again. `None` asks for a retry."""
        try:
            return await self._run_once(local, conversation, steps)
        except (RequestFailed, ModelAPIError) as error:
            if (request := steps.unanswered) is None:
                raise
            # A stream fails in its reader, outside the request.
            failure = (
                error.failure
                if isinstance(error, RequestFailed)
                else classified(self, request, error).failure
            )
            if failure and await self.host.agent_request_error(request, failure, self.policy):
                return None
            raise

    async def _run_once(
        self, local: LocalSession, conversation: _Conversation[Output], steps: Steps
    ) -> AgentRunResult[Output]:
        prompt = conversation.take_prompt(local)
        options = conversation.task.options
        options = options | {"capabilities": [*(options.get("capabilities") or ()), steps]}
        steps.unanswered = None
        with capture_run_messages() as messages:
            try:
                result: AgentRunResult[Output] = await self.agent.run(
                    prompt, message_history=conversation.messages, **options
                )
            finally:
                if steps.unanswered and messages and isinstance(messages[-1], ModelResponse):
                    messages.pop()  # Half an answer, from a stream that broke.
                conversation.messages = messages or conversation.messages
                steps.record_results(messages)
        return result

    async def complete(
        self,
        session_id: str,
        prompt: str,
        max_tokens: int,
        purpose: str,
        config: RequestConfig | None = None,
    ) -> str:
        request = self.lone_request(session_id, prompt, max_tokens, purpose, config)
        own: Model = self._conversations[session_id].task.options["model"]
        model = (
            own
            if request.route == translate.config_of(own).route
            else self._models.get(request.route)
        )
        messages = [ModelRequest.user_text_prompt(prompt)]
        response = await ask(
            self,
            request,
            model,
            lambda model: model_request(
                model, messages, model_settings={"max_tokens": max_tokens, "max_retries": 0}
            ),
        )
        return response.text or ""


@asynccontextmanager
async def supervise[Output](
    agent: Agent[Any, Output], models: Sequence[Model | str] = (), **host_options: Any
) -> AsyncIterator[AgentHarness[Output]]:
    """A harness with its plugins running. `host_options` are those of `dsh_hooks.Host`."""
    harness = AgentHarness(agent, models)
    async with Host(harness, **host_options) as harness.host:
        yield harness
