"""Putting each model request of an agent's run before the host."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from attrs import evolve
from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, WrapModelRequestHandler
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestContext

from dsh_hooks import Failure, LocalHarness, LocalSession, Outcome, Request
from dsh_hooks_pydantic_ai import _translate as translate


def classified(harness: LocalHarness, request: Request, error: ModelAPIError) -> Outcome:
    failure, response = translate.read_error(error)
    failure = harness.host.classify_failure(failure, response, request.provider)
    return Outcome(failure, headers=response.headers if response else {})


async def ask(
    harness: LocalHarness,
    request: Request,
    model: Model | None,
    call: Callable[[Model], Awaitable[ModelResponse]],
) -> ModelResponse:
    """One attempt. Raises `RequestFailed`."""

    async def send() -> tuple[ModelResponse, Outcome]:
        nothing = ModelResponse([])
        if model is None:
            hint = f"{request.route} is not among the models given to the harness"
            return nothing, Outcome(Failure("NO_ADAPTER", hint))
        seconds = harness.host.first_data_deadline(request)
        try:
            async with harness.host.clock.timeout(seconds) as deadline:
                response = await call(model)
        except ModelAPIError as error:
            return nothing, classified(harness, request, error)
        except TimeoutError:
            if not deadline.expired():
                raise
            return nothing, Outcome(Failure("TIMEOUT", f"no answer within {seconds} s"))
        usage = response.usage
        return response, Outcome(
            input_tokens=usage.input_tokens,
            cached_tokens=usage.cache_read_tokens,
            output_tokens=usage.output_tokens,
        )

    return await harness.attempt(request, send)


class Steps(AbstractCapability[Any]):
    """Lasts one turn of one session, through all the runs that its retries take."""

    def __init__(
        self, harness: LocalHarness, local: LocalSession, models: Mapping[str, Model]
    ) -> None:
        self.unanswered: Request | None = None
        """The last request, if it got no answer. Any other error of a run is a tool's."""
        self._harness = harness
        self._local = local
        self._models = models
        self._step = 1
        self._open_calls: set[str] = set()

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ModelResponse:
        harness, local, step = self._harness, self._local, request_context
        self.record_results(step.messages)
        own = local.config = translate.config_of(step.model, step.model_settings)
        self._assemble(step)
        config = harness.step_config(local)
        step.model_settings = translate.settings_for(config, own, step.model_settings)
        tokens, history = translate.tokens_of(step)
        request = harness.new_request(local, config)
        request = evolve(request, step=self._step, tokens=tokens, history_tokens=history)

        def call(model: Model) -> Awaitable[ModelResponse]:
            step.model = model
            return handler(step)

        self.unanswered = request
        model = step.model if config.route == own.route else self._models.get(config.route)
        response = await ask(harness, request, model, call)
        self.unanswered = None
        self._step += 1
        local.entries += translate.entries_of([response])
        self._open_calls = {part.tool_call_id for part in response.tool_calls}
        return response

    def record_results(self, messages: Sequence[ModelMessage]) -> None:
        """Add the results of the last response's tool calls to the session's history."""
        for entry in translate.entries_of(messages[-1:]):
            if entry.kind == "result" and entry.id in self._open_calls:
                self._open_calls.remove(entry.id)
                self._local.entries.append(entry)

    def _assemble(self, step: ModelRequestContext) -> None:
        parts = step.model_request_parameters.instruction_parts or []
        given = translate.prompt_of(parts, self._local.config)
        prompt = self._harness.step_prompt(self._local, given)
        if prompt.sections != given.sections:
            parts = translate.instructions_for(prompt, parts)
            step.model_request_parameters = replace(
                step.model_request_parameters, instruction_parts=parts
            )
