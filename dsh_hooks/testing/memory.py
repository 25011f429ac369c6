"""An agent loop shaped like dsh's that calls the simulated provider with no I/O."""

from collections.abc import Mapping
from itertools import count

from attrs import evolve

from dsh_hooks.local.harness import LocalHarness, LocalSession
from dsh_hooks.model.harness import Entry, RequestFailed
from dsh_hooks.model.values import (
    Failure,
    Outcome,
    Prompt,
    Request,
    RequestConfig,
    Response,
    RetryPolicy,
    Section,
)
from dsh_hooks.testing.faults import Cut, Empty, Garbled, Reset, Status
from dsh_hooks.testing.model import Answer, Call
from dsh_hooks.testing.provider import Provider

ARGUMENT_LENGTH = 300
_STREAM_CODES: dict[type, str] = {
    Reset: "TRANSPORT",
    Cut: "STREAM_CLOSED",
    Garbled: "MALFORMED_RESPONSE",
    Empty: "EMPTY_RESPONSE",
}
_STATUS_CODES = {400: "INVALID_REQUEST", 401: "AUTH", 402: "QUOTA", 403: "AUTH"}
_STATUS_CODES |= {413: "INVALID_REQUEST", 429: "RATE_LIMIT"}


class MemoryHarness(LocalHarness):
    """Tools succeed at once. `fixed_tokens` stands for dsh's system prompt and tool list."""

    def __init__(
        self, provider: Provider, policy: RetryPolicy | None = None, fixed_tokens: int = 5000
    ) -> None:
        super().__init__()
        self.provider = provider
        self.policy = policy
        self.fixed_tokens = fixed_tokens
        self._call_numbers = count(1)
        self._clipped_bytes: dict[str, int] = {}

    async def run_turn(self, local: LocalSession) -> None:
        for step in count(1):
            answer = await self._step(local, step)
            local.entries.append(Entry("assistant", answer.text))
            for tool in answer.tool_calls:
                call_id = f"call-{next(self._call_numbers)}"
                whole = {name: str(value) for name, value in tool.arguments.items()}
                clipped = {name: value[:ARGUMENT_LENGTH] for name, value in whole.items()}
                self._clipped_bytes[call_id] = _size(whole) - _size(clipped)
                local.entries.append(Entry("call", tool.name, call_id, clipped))
                local.entries.append(Entry("result", "done", call_id))
            if not answer.tool_calls:
                return

    async def _step(self, local: LocalSession, step: int) -> Answer:
        variables = {"provider": local.config.provider, "model": local.config.model}
        prompt = Prompt((Section("identity", "You are an agent."),), variables)
        prompt = self.step_prompt(local, prompt)
        system = "\n\n".join(section.text for section in prompt.sections)
        while True:
            config = self.step_config(local)
            visible = local.entries[local.visible_from :]
            text = "\n".join(" ".join([each.text, *each.arguments.values()]) for each in visible)
            clipped = sum(self._clipped_bytes[each.id] for each in visible if each.kind == "call")
            history = (len(text.encode(errors="replace")) + clipped) // 4
            request = evolve(
                self.new_request(local, config),
                step=step,
                tokens=self.fixed_tokens + history,
                history_tokens=history,
            )
            try:
                return await self._ask(request, text, system)
            except RequestFailed as error:
                if not await self.host.agent_request_error(request, error.failure, self.policy):
                    raise

    async def complete(
        self,
        session_id: str,
        prompt: str,
        max_tokens: int,
        purpose: str,
        config: RequestConfig | None = None,
    ) -> str:
        request = self.lone_request(session_id, prompt, max_tokens, purpose, config)
        return (await self._ask(request, prompt, "")).text

    async def _ask(self, request: Request, conversation: str, system: str) -> Answer:
        working = request.purpose == "agent"
        call = Call(
            request.model,
            request.tokens,
            conversation,
            system,
            working,
            request.max_tokens,
            request.session.id if working else None,
        )
        return await self.attempt(request, lambda: self._send(request, call))

    async def _send(self, request: Request, call: Call) -> tuple[Answer, Outcome]:
        with self.provider.receive(call) as headers:
            if isinstance(call.fault, Status):
                status = call.fault.status
                headers = {name.lower(): value for name, value in call.fault.headers.items()}
                other = "SERVER" if status >= 500 or status == 200 else f"HTTP_{status}"
                failure = Failure(_STATUS_CODES.get(status, other), call.fault.message, status)
                return self._failed(request, failure, Response(status, headers, call.fault.text))
            if code := _STREAM_CODES.get(type(call.fault)):
                return self._failed(request, Failure(code, "simulated failure"), None)
            duration = self.provider.duration(call)
            deadline = self.host.first_data_deadline(request) or duration
            await self.host.clock.sleep(min(duration, deadline))
            if duration > deadline:
                return self._failed(request, Failure("TIMEOUT", "no data arrived in time"), None)
            call.answer = self.provider.model(call)
        output = len(call.answer.text) // 4
        return call.answer, Outcome(headers=headers, input_tokens=call.tokens, output_tokens=output)

    def _failed(
        self, request: Request, failure: Failure, response: Response | None
    ) -> tuple[Answer, Outcome]:
        refined = self.host.classify_failure(failure, response, request.provider)
        return Answer(), Outcome(refined, headers=response.headers if response else {})


def _size(arguments: Mapping[str, str]) -> int:
    return sum(map(len, arguments.values()))
