"""One session of a `LocalHarness`: its history, its queue and its state."""

import asyncio
import time

from attrs import define, evolve, field

from dsh_hooks.model.harness import (
    Entry,
    Message,
)
from dsh_hooks.model.values import (
    Request,
    RequestConfig,
    Session,
    TurnEnd,
)


@define(eq=False)
class LocalSession:
    """A session of a `LocalHarness`. The model sees `entries` from `visible_from` on."""

    session: Session
    config: RequestConfig
    cwd: str | None = None
    permissions: str | None = None
    parent: LocalSession | None = None
    children: list[LocalSession] = field(factory=list)
    entries: list[Entry] = field(factory=list)
    visible_from: int = 0
    queue: list[Message] = field(factory=list)
    notes: list[str] = field(factory=list)
    turn: int = 0
    last_end: TurnEnd | None = None
    last_config: RequestConfig | None = None
    last_request: Request | None = None
    successor: LocalSession | None = None
    driver: asyncio.Task[None] | None = None
    suspended: bool = False
    wake_wanted: bool = False
    stopped_by_user: bool = False
    created: float = field(factory=time.time)
    rewritten: dict[int, str] = field(factory=dict)
    """What the model sees in place of some tool results, by their index in `entries`."""
    spared_under: int | None = None
    """The revision of the plugins that all said they would not change the next step."""
    told: list[Message] = field(factory=list)
    """What `tell` has left for the next request."""

    @property
    def running(self) -> bool:
        return self.driver is not None and not self.driver.done()

    def shown(self) -> dict[int, Entry]:
        """The entries as the model sees them now, by their index."""
        return {
            at: evolve(entry, text=self.rewritten[at]) if at in self.rewritten else entry
            for at, entry in enumerate(self.entries[self.visible_from :], self.visible_from)
        }

    def family(self) -> list[LocalSession]:
        return [self, *(member for child in self.children for member in child.family())]

    def add_message(self, message: Message) -> None:
        kind = "automatic" if message.automatic else "user"
        self.entries.append(Entry(kind, message.text, message.id))  # type: ignore[arg-type]
