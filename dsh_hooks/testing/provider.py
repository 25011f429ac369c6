"""A model provider that misbehaves on demand. It does no I/O; see `ProviderServer`."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from attrs import Factory, define, field

from dsh_hooks.model.clock import Clock
from dsh_hooks.testing.faults import Fault, Stall, Status
from dsh_hooks.testing.limits import Limit
from dsh_hooks.testing.model import Answer, Call, file_writer


@define(eq=False)
class Provider:
    """A request meets the script, then `rule`, then `limit`, and only then the model."""

    clock: Clock = Factory(Clock)
    model: Callable[[Call], Answer] = file_writer
    rule: Callable[[Call], Fault | None] | None = None
    limit: Limit = Factory(Limit)
    latency: Callable[[Call], float] | None = None
    """Seconds that an accepted request takes."""
    key: str | None = None
    """If set, the server refuses any other key."""
    max_requests: int = 5000
    """Later requests are refused for good, so that no test can loop for ever."""
    keep_text: bool = True
    """Keep each call's conversation and body in `calls`. Turn it off in long runs."""
    calls: list[Call] = Factory(list)
    header_latency: Callable[[Call], float] | None = field(default=None, kw_only=True)
    """Seconds of silence before the response's headers, for a refusal too."""
    _script: deque[Fault | None] = Factory(deque)

    def script(self, *faults: Fault | None) -> None:
        """Fail the next steps of agents in this order. `None` lets one through."""
        self._script.extend(faults)

    @property
    def written(self) -> list[str]:
        """The files that the model has asked to write, in order, repeats included."""
        tools = (tool for call in self.calls if call.answer for tool in call.answer.tool_calls)
        writes = (tool.arguments for tool in tools if tool.name == "write")
        return [each["file_path"] for each in writes if "file_path" in each]

    @contextmanager
    def receive(self, call: Call, refusal: Status | None = None) -> Iterator[Mapping[str, str]]:
        """Settle `call.fault`, and give the headers. The request is in flight within the block."""
        call.at = self.clock.now()
        self.calls.append(call)
        call.fault = refusal or self._fault(call)
        accepted = call.fault is None
        try:
            yield self.limit.headers(call) if accepted else {}
        finally:
            call.ended_at = self.clock.now()
            if accepted:
                self.limit.finished(call)
            if not self.keep_text:
                call.conversation = call.system = ""
                call.body = b""

    def duration(self, call: Call) -> float:
        """How long the caller waits for the first data."""
        if isinstance(call.fault, Stall) and call.fault.after is None:
            return call.fault.seconds
        return self.latency(call) if self.latency and call.fault is None else 0

    def header_delay(self, call: Call) -> float:
        """How long the caller waits for the headers, before `duration` begins."""
        return self.header_latency(call) if self.header_latency else 0

    def _fault(self, call: Call) -> Fault | None:
        if len(self.calls) > self.max_requests:
            return Status(401, f"the simulated provider allows {self.max_requests} requests")
        scripted = self._script.popleft() if self._script and call.working else None
        return scripted or (self.rule and self.rule(call)) or self.limit.check(call)
