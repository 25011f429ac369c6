"""pydantic-ai's messages, options and errors in the host's terms."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from pydantic_ai import exceptions
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelResponse,
    SystemPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.settings import ModelSettings

from dsh_hooks import Entry, Failure, Prompt, RequestConfig, Response, Section

CLIPPED_LENGTH = 300
MAX_BODY_LENGTH = 65_536
BYTES_PER_TOKEN = 4
_CODES = {
    exceptions.ModelContextWindowExceededError: "CONTEXT_WINDOW_EXCEEDED",
    exceptions.ModelQuotaExceededError: "QUOTA",
    exceptions.ModelRateLimitError: "RATE_LIMIT",
    exceptions.ModelAuthenticationError: "AUTH",
    exceptions.ModelNotFoundError: "MODEL_NOT_FOUND",
    exceptions.ModelRequestRejectedError: "INVALID_REQUEST",
    exceptions.ModelTimeoutError: "TIMEOUT",
    exceptions.ModelRequestTimeout: "TIMEOUT",
    exceptions.ModelConnectionError: "TRANSPORT",
    exceptions.ModelServerError: "SERVER",
    exceptions.ModelUnavailableError: "SERVER",
    exceptions.ModelEmptyResponseError: "EMPTY_RESPONSE",
    exceptions.ModelInvalidResponseError: "MALFORMED_RESPONSE",
}


def read_error(error: exceptions.ModelAPIError) -> tuple[Failure, Response | None]:
    code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), "UNKNOWN")
    if not isinstance(error, exceptions.ModelHTTPError):
        return Failure(code, error.message, retry_after=error.retry_after or None), None
    body = error.body if isinstance(error.body, str) else _json(error.body or {})
    response = Response(error.status_code, error.headers or {}, body[:MAX_BODY_LENGTH])
    return Failure(code, error.message, error.status_code), response


def config_of(model: Model, settings: ModelSettings | None = None) -> RequestConfig:
    settings = settings or {}
    thinking = settings.get("thinking")
    effort = thinking if isinstance(thinking, str) else None
    return RequestConfig(model.system, model.model_name, effort, settings.get("max_tokens"))


def settings_for(
    config: RequestConfig, own: RequestConfig, given: ModelSettings | None
) -> ModelSettings:
    # A client's own retries would hide failures from the plugins, and ignore their pacing.
    settings: dict[str, Any] = {**(given or {}), "max_retries": 0}
    if config.max_tokens != own.max_tokens:
        settings["max_tokens"] = config.max_tokens
    if config.reasoning_effort != own.reasoning_effort:
        settings["thinking"] = config.reasoning_effort
    return cast(ModelSettings, {key: value for key, value in settings.items() if value is not None})


def prompt_of(parts: Sequence[InstructionPart], config: RequestConfig) -> Prompt:
    sections = (Section(f"instructions-{at}", part.content) for at, part in enumerate(parts, 1))
    return Prompt(tuple(sections), {"provider": config.provider, "model": config.model})


def instructions_for(prompt: Prompt, parts: Sequence[InstructionPart]) -> list[InstructionPart]:
    own = {f"instructions-{at}": part for at, part in enumerate(parts, 1)}
    return [
        replace(own.get(each.name, InstructionPart("")), content=each.text)
        for each in prompt.sections
    ]


def text_of(prompt: str | Sequence[UserContent]) -> str:
    items = [prompt] if isinstance(prompt, str) else prompt
    return "\n".join(each if isinstance(each, str) else "[an attachment]" for each in items)


def entries_of(messages: Iterable[ModelMessage]) -> Iterator[Entry]:
    for message in messages:
        if isinstance(message, ModelResponse):
            yield Entry("assistant", message.text or "")
        for part in message.parts:
            if isinstance(part, UserPromptPart):
                yield Entry("user", text_of(part.content))
            elif isinstance(part, ToolCallPart):
                arguments = {key: _clipped(value) for key, value in part.args_as_dict().items()}
                yield Entry("call", part.tool_name, part.tool_call_id, arguments)
            elif isinstance(part, ToolReturnPart) and part.outcome != "interrupted":
                text, failed = _clipped(part.model_response_str()), part.outcome != "success"
                yield Entry("result", text, part.tool_call_id, failed=failed)


def tokens_of(step: ModelRequestContext) -> tuple[int, int]:
    """The size of a request, and of the conversation within it."""
    parameters = step.model_request_parameters
    tools = [*parameters.function_tools, *parameters.output_tools]
    fixed = [_json([tool.name, tool.description, tool.parameters_json_schema]) for tool in tools]
    fixed += [part.content for part in parameters.instruction_parts or ()]
    history = []
    for part in (part for message in step.messages for part in message.parts):
        if isinstance(part, SystemPromptPart):
            fixed.append(part.content)
        elif isinstance(part, ToolCallPart):
            history.append(part.args_as_json_str())
        elif isinstance(part, ToolReturnPart):
            history.append(part.model_response_str())
        elif isinstance(part, UserPromptPart):
            history.append(text_of(part.content))
        elif isinstance(content := getattr(part, "content", None), str):
            history.append(content)
    history_tokens = _tokens(history)
    return _tokens(fixed) + history_tokens, history_tokens


def _tokens(texts: Iterable[str]) -> int:
    return sum(len(text.encode(errors="replace")) for text in texts) // BYTES_PER_TOKEN


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _clipped(value: object) -> str:
    return (value if isinstance(value, str) else _json(value))[:CLIPPED_LENGTH]
