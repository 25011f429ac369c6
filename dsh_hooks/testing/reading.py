"""Reads a simulated response with no I/O, as dsh's `deepseek-official` route and the bridge do."""

import json
from collections.abc import Iterable
from contextlib import suppress

from attrs import Factory, define

from dsh_hooks.host.host import Host
from dsh_hooks.model.answers import SAMPLE_INTERVAL, SAMPLE_LENGTH, Part, StreamSample
from dsh_hooks.model.values import Failure, Request
from dsh_hooks.testing.answers import Answer, Usage
from dsh_hooks.testing.faults import Cut, Garbled, StreamError
from dsh_hooks.testing.playback import Block, Chunk, Finish, Pause, Step

KNOWN_STOPS = ("end_turn", "stop_sequence", "tool_use", "max_tokens")


@define
class Reader:
    """One request's response so far. It ends with `finish`, `failure` or `abandoned`."""

    host: Host
    request: Request
    text: str = ""
    tool_calls: int = 0
    finish: Finish | None = None
    failure: Failure | None = None
    """The harness's own reading of what went wrong."""
    abandoned: Failure | None = None
    """What a plugin's `check_stream` answered."""
    _part: Part | None = None
    _tail: str = ""
    _length: int = 0
    _elapsed: float = 0
    _next_sample: float = SAMPLE_INTERVAL
    _deadline: float | None = Factory(
        lambda self: self.host.first_data_deadline(self.request), takes_self=True
    )

    @property
    def output(self) -> StreamSample:
        return StreamSample(self._part, self._tail, self._length)

    @property
    def usage(self) -> Usage:
        return (self.finish and self.finish.usage) or Usage()

    async def read(self, steps: Iterable[Step]) -> None:
        for step in steps:
            match step:
                case Pause():
                    await self.wait(step.seconds)
                case Block():
                    if self._part is None:
                        self.host.request_answering(self.request)
                    self._part = step.part
                    self.tool_calls += step.part == "arguments"
                case Chunk():
                    self._tail = (self._tail + step.text)[-SAMPLE_LENGTH:]
                    self._length += len(step.text)
                    self.text += step.text if step.part == "text" else ""
                case Finish():
                    self.finish = step
                    self._check(step)
                case Cut():
                    self._fail("TRANSPORT" if step.reset else "STREAM_CLOSED")
                case Garbled():
                    self._fail("MALFORMED_RESPONSE")
                case StreamError():
                    limited = step.type == "rate_limit_error"
                    self._fail("RATE_LIMIT" if limited else "SERVER", step.message)
            if self.failure or self.abandoned:
                return

    async def wait(self, seconds: float) -> None:
        """Let time pass with no output, which the deadline or a plugin may cut short."""
        end, deadline = self._elapsed + seconds, self._deadline
        times_out = self._part is None and deadline is not None and end > deadline
        if times_out and deadline is not None:
            end = deadline
        while self._next_sample <= end and self.host.chain("check_stream"):
            await self._sleep_until(self._next_sample)
            self._next_sample += SAMPLE_INTERVAL
            self.abandoned = self.host.answers.check_stream(self.request, self.output)
            if self.abandoned:
                return
        await self._sleep_until(end)
        if times_out:
            self._fail("TIMEOUT", "no data arrived in time")

    async def _sleep_until(self, moment: float) -> None:
        await self.host.clock.sleep(max(round(moment - self._elapsed, 6), 0))
        self._elapsed = max(moment, self._elapsed)

    def _check(self, finish: Finish) -> None:
        if finish.stop not in KNOWN_STOPS:
            self._fail("MALFORMED_RESPONSE", f"unsupported stop reason {finish.stop}")
        elif finish.stop == "max_tokens":
            return
        elif self._part is None:
            self.failure = Failure("EMPTY_RESPONSE", "simulated failure", billed=True)
        elif not _has_usable_calls(finish.answer):
            self._fail("MALFORMED_RESPONSE", "a tool call has no name, or is not a JSON object")

    def _fail(self, code: str, message: str = "simulated failure") -> None:
        self.failure = Failure(code, message, billed=self._part is not None)


def _has_usable_calls(answer: Answer) -> bool:
    with suppress(ValueError):
        return all(
            tool.name and isinstance(json.loads(tool.raw_arguments or "{}"), dict)
            for tool in answer.tool_calls
        )
    return False
