"""The ways in which a provider can fail a request."""

import json
from collections.abc import Mapping
from typing import Literal, TypeAlias

from attrs import field, frozen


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
    """The stream ends halfway, with no end marker."""


@frozen
class Garbled:
    """The stream holds an event that is not JSON."""


@frozen
class Empty:
    """The stream is well formed, and the answer has no content."""


@frozen
class Stall:
    """Only keep-alives arrive for `seconds`, and then the normal answer."""

    seconds: float


Fault: TypeAlias = Status | Reset | Cut | Garbled | Empty | Stall
