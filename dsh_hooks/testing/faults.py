"""The ways in which a provider can fail a request."""

import json
from collections.abc import Mapping
from typing import Literal

from attrs import field, frozen, validators

from dsh_hooks.testing.answers import Answer

UNFINISHED = Answer("This answer never")


@frozen
class Status:
    """Any response. A `message` is wrapped in the usual JSON error; a `body` is sent as it is."""

    status: int
    message: str = "simulated failure"
    headers: Mapping[str, str] = field(factory=dict)
    body: str | None = None
    compress: Literal["gzip", "deflate"] | None = None

    @property
    def text(self) -> str:
        if self.body is not None:
            return self.body
        return json.dumps({"error": {"message": self.message}}, ensure_ascii=False)


@frozen
class Reset:
    """The connection is dropped before any response."""


@frozen
class Cut:
    """The stream sends `after` and ends, with no end marker. `reset` also drops the connection."""

    after: Answer = UNFINISHED
    reset: bool = False


@frozen
class Garbled:
    """The stream sends `after`, and then an event that is not JSON."""

    after: Answer = UNFINISHED


@frozen
class StreamError:
    """The stream sends `after`, and then an error object of the given `type`."""

    message: str = "simulated failure"
    type: str = "api_error"
    after: Answer = UNFINISHED


@frozen
class Empty:
    """The stream is well formed, and the answer has no content."""


@frozen
class Stall:
    """The stream sends `after`, then only keep-alives for `seconds`, then the normal answer."""

    seconds: float
    after: Answer | None = None
    keep_alive: bool = True
    """False leaves the connection silent."""


@frozen
class Endless:
    """The stream repeats `text` every `interval` seconds, and is cut after `seconds`."""

    text: str
    part: Literal["reasoning", "text", "arguments"] = "reasoning"
    interval: float = field(default=0.1, validator=validators.gt(0))
    seconds: float = 3600


Fault = Status | Reset | Cut | Garbled | StreamError | Empty | Stall | Endless | Answer
"""An `Answer` as a fault is sent in place of the model's."""
