"""An agent loop shaped like dsh's that calls the simulated provider with no I/O."""

import json
from collections.abc import Awaitable, Callable
from hashlib import sha256
from itertools import count

from attrs import evolve, frozen

from dsh_hooks.local.harness import LocalHarness
from dsh_hooks.local.session import LocalSession
from dsh_hooks.model.answers import (
    ECHO_MESSAGES,
    SAMPLE_LENGTH,
    TOOL_SAMPLE_LENGTH,
    AnswerSample,
    GoOn,
    ToolUse,
)
from dsh_hooks.model.harness import Entry, RequestFailed
from dsh_hooks.model.text import clip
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
from dsh_hooks.testing.answers import ToolCall
from dsh_hooks.testing.faults import Reset, Status
from dsh_hooks.testing.model import Call
from dsh_hooks.testing.playback import play
from dsh_hooks.testing.provider import Provider
from dsh_hooks.testing.reading import Reader

TOOLS = ("bash", "edit", "glob", "grep", "read", "todo_write", "write")
_MATERIAL = ("user", "result")
_STATUS_CODES = {400: "INVALID_REQUEST", 401: "AUTH", 402: "QUOTA", 403: "AUTH"}
_STATUS_CODES |= {413: "INVALID_REQUEST", 429: "RATE_LIMIT"}


@frozen
class Piece:
    """What one request added to a step's answer."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    hit_limit: bool = False
    go_on: GoOn | None = None


async def _succeed(tool: ToolCall) -> str:
    return "done"


class MemoryHarness(LocalHarness):
    """`fixed_tokens` stands for dsh's system prompt and tool list.

    Tools succeed at once, unless you set `run_tool` to an async function that gives a result.
    """

    rewrites_results = True

    def __init__(
        self, provider: Provider, policy: RetryPolicy | None = None, fixed_tokens: int = 5000
    ) -> None:
        super().__init__()
        self.provider = provider
        self.policy = policy
        self.fixed_tokens = fixed_tokens
        self.run_tool: Callable[[ToolCall], Awaitable[str]] = _succeed
        self._call_numbers = count(1)
        self._pieces: dict[str, list[Piece]] = {}

    async def run_turn(self, local: LocalSession) -> str | None:
        for step in count(1):
            answer = await self._step(local, step)
            local.entries.append(Entry("assistant", answer.text))
            if answer.hit_limit:
                return "max-tokens"
            for tool in answer.tool_calls:
                await self._use(local, tool)
            if not answer.tool_calls:
                break
        return None

    async def _use(self, local: LocalSession, tool: ToolCall) -> None:
        call_id, began = f"call-{next(self._call_numbers)}", self.host.clock.now()
        given = json.loads(tool.raw_arguments) if tool.raw_arguments else tool.arguments
        arguments = {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in given.items()
        }
        local.entries.append(Entry("call", tool.name, call_id, arguments))
        result = await self.run_tool(tool)
        local.entries.append(Entry("result", result, call_id))
        samples = {name: _sample(value) for name, value in arguments.items()}
        use = ToolUse(tool.name, samples, _sample(result), seconds=self.host.clock.now() - began)
        self.host.answers.tool_finished(local.session, use)

    async def _step(self, local: LocalSession, step: int) -> Piece:
        """The step's whole answer, however many requests it takes."""
        variables = {"provider": local.config.provider, "model": local.config.model}
        prompt = Prompt((Section("identity", "You are an agent."),), variables)
        prompt = self.step_prompt(local, prompt)
        system = "\n\n".join(section.text for section in prompt.sections)
        earlier = self._pieces[local.session.id] = []
        while True:
            config = self.step_config(local)
            lines = [
                " ".join([each.text, *each.arguments.values()]) for each in local.shown().values()
            ]
            lines += [f"{part.text}\n{part.go_on.message}" for part in earlier if part.go_on]
            text = "\n".join(lines)
            history = len(text.encode(errors="replace")) // 4
            request = evolve(
                self.new_request(local, config),
                step=step,
                tokens=self.fixed_tokens + history,
                history_tokens=history,
            )
            try:
                part = await self._ask(request, text, system)
            except RequestFailed as error:
                if await self.host.agent_request_error(request, error.failure, self.policy):
                    continue
                raise
            earlier.append(part)
            if part.go_on is None:
                del self._pieces[local.session.id]
                return evolve(part, text="".join(each.text for each in earlier))
            local.spared_under = None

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

    async def _ask(self, request: Request, conversation: str, system: str) -> Piece:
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

    async def _send(self, request: Request, call: Call) -> tuple[Piece, Outcome]:
        reader = Reader(self.host, request)
        with self.provider.receive(call) as headers:
            await reader.wait(self.provider.header_delay(call))
            if not (reader.failure or reader.abandoned):
                if isinstance(call.fault, Status | Reset):
                    return Piece(), self._refused(request, call.fault)
                await reader.read(play(self.provider, call))
        if reader.abandoned:
            return Piece(), Outcome(reader.abandoned, headers=headers)
        part, failure = self._checked(reader)
        usage = reader.usage
        outcome = Outcome(
            failure, False, headers, usage.input_tokens, usage.cached_tokens, usage.output_tokens
        )
        return part, Outcome(failure) if reader.failure and failure else outcome

    def _refused(self, request: Request, fault: Status | Reset) -> Outcome:
        failure, response = Failure("TRANSPORT", "simulated failure"), None
        if isinstance(fault, Status):
            status = fault.status
            headers = {name.lower(): value for name, value in fault.headers.items()}
            other = "SERVER" if status >= 500 or status == 200 else f"HTTP_{status}"
            failure = Failure(_STATUS_CODES.get(status, other), fault.message, status)
            response = Response(status, headers, fault.text)
        refined = self.host.classify_failure(failure, response, request.provider)
        return Outcome(refined, headers=response.headers if response else {})

    def _checked(self, reader: Reader) -> tuple[Piece, Failure | None]:
        request, finish = reader.request, reader.finish
        failure = reader.failure
        failure = failure and self.host.classify_failure(failure, None, request.provider)
        hit_limit = finish is not None and finish.stop == "max_tokens"
        if finish and finish.answer.tool_calls and not (failure or hit_limit):
            return Piece(reader.text, finish.answer.tool_calls), None
        text = reader.text.strip()
        earlier = self._pieces.get(request.session.id, []) if request.purpose == "agent" else []
        recent = self.get(request.session.id).entries[-ECHO_MESSAGES:]
        answer = AnswerSample(
            clip("".join(part.text for part in earlier) + reader.text, SAMPLE_LENGTH),
            "error" if failure else "limit" if hit_limit else "stop",
            finish.stop if finish else "",
            failure,
            reader.output,
            len(reader.text),
            reader.tool_calls,
            reader.usage.input_tokens,
            reader.usage.output_tokens,
            len(earlier),
            TOOLS if request.purpose == "agent" else (),
            bool(text) and any(text in each.text for each in recent if each.kind in _MATERIAL),
        )
        verdict = self.host.answers.check_answer(request, answer)
        if isinstance(verdict, GoOn):
            return Piece(reader.text, go_on=verdict), None
        return Piece(reader.text, hit_limit=hit_limit), verdict or failure


def _sample(text: str) -> str:
    if len(text) <= TOOL_SAMPLE_LENGTH:
        return text
    half = TOOL_SAMPLE_LENGTH // 2
    digest = sha256(text[half:-half].encode(errors="replace")).hexdigest()[:16]
    return f"{text[:half]}…{digest}…{text[-half:]}"
