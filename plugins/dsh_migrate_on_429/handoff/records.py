"""The durable record of each migration, and the handoff files."""

import json
import logging
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

from attrs import Factory, evolve, frozen

from dsh_hooks import converter, redact, write_private
from dsh_migrate_on_429.handoff.digest import HANDOFF_ID_PREFIX, Digest
from dsh_migrate_on_429.handoff.items import Item
from dsh_migrate_on_429.sizing import Budget

VERSION = 2
RECENT = 20
_WITHOUT_PROGRESS = "generationsWithoutProgress"
log = logging.getLogger("dsh_hooks.migrate-on-429")


def record_id(session_id: str) -> str:
    """Fixed by the old session, so that however often it is tried, there is one successor."""
    return str(uuid5(NAMESPACE_URL, f"dsh-hooks:migration:{session_id!a}"))


@frozen
class Record:
    id: str
    session_id: str
    successor_id: str
    at: int
    """Epoch milliseconds."""
    reason: str
    budget: Budget
    turn: int = 0
    """The old session's turn when the migration began."""
    owner: int = 0
    """The id of the harness's process."""
    file: str | None = None
    llm: bool = False
    digest: Digest = Factory(Digest)
    quoted: list[str] = Factory(list)
    """A mark for each queued message that the handoff quotes."""
    version: int = VERSION

    @property
    def message_id(self) -> str:
        return HANDOFF_ID_PREFIX + self.id

    def summary(self) -> dict[str, Any]:
        ends = {"at": self.at, "from": self.session_id, "to": self.successor_id}
        return ends | {"reason": self.reason, "file": self.file, "llm": self.llm}


class Records:
    """A record is pending or done by its folder, so that finishing one needs no free space."""

    def __init__(self, home: Path) -> None:
        self.folder = home / "migrations"
        self.archives = self.folder / "archive"
        self._done = self.folder / "records"
        self._pending = self._done / "pending"
        self._recent: dict[Path, dict[str, Any]] = {}
        self._listed_at: int | None = None

    def make_private(self) -> None:
        """Release 0.1.0 could leave these folders open to all."""
        for folder in (self.folder, self._done):
            with suppress(OSError):
                folder.chmod(0o700)

    def document(self, record: Record) -> Path:
        name = re.sub(r"[^\w-]", "_", record.session_id, flags=re.ASCII)[:120]
        moment = datetime.fromtimestamp(record.at / 1000, UTC).isoformat(timespec="milliseconds")
        return self.folder / f"{name}-{re.sub('[:.]', '-', moment.removesuffix('+00:00'))}Z.md"

    def write_document(self, record: Record, text: str) -> None:
        write_private(self.document(record), redact(text).encode(errors="replace"))

    def begin(self, record: Record) -> None:
        stored = converter.unstructure(evolve(record, digest=record.digest.masked()))
        stored["digest"]["barren"] = stored["digest"].pop(_WITHOUT_PROGRESS)
        text = json.dumps(stored, ensure_ascii=False)
        write_private(self._pending / f"{record.id}.json", text.encode(errors="backslashreplace"))

    def commit(self, record: Record) -> None:
        (self._pending / f"{record.id}.json").replace(self._done / f"{record.id}.json")
        self._listed_at = None

    def discard(self, record: Record) -> None:
        (self._pending / f"{record.id}.json").unlink(missing_ok=True)

    def pending(self) -> list[Record]:
        return [record for path in sorted(self._pending.glob("*.json")) if (record := _read(path))]

    def done(self, session_id: str) -> Record | None:
        """The migration that gave this session a successor."""
        return _read(self._done / f"{record_id(session_id)}.json")

    def predecessor(self, session_id: str) -> str | None:
        """The session whose task this one took over. A successor's id holds its record's."""
        record = self._find(session_id.removeprefix("session-"))
        return record.session_id if record and record.successor_id == session_id else None

    def digest(self, identifier: str) -> Digest | None:
        record = self._find(identifier)
        return record.digest if record else None

    def _find(self, identifier: str) -> Record | None:
        try:
            name = f"{UUID(identifier)}.json"
        except ValueError:
            return None
        return _read(self._pending / name) or _read(self._done / name)

    def recent(self) -> list[dict[str, Any]]:
        """The latest migrations of every process, newest first."""
        try:
            changed_at = self._done.stat().st_mtime_ns
            if changed_at != self._listed_at:
                paths = sorted(self._done.glob("*.json"), key=lambda path: path.stat().st_mtime_ns)
                known = self._recent
                self._recent = {path: known.get(path) or _summary(path) for path in paths[-RECENT:]}
                self._listed_at = changed_at
        except OSError:
            return []
        return sorted(filter(None, self._recent.values()), key=lambda summary: -summary["at"])


def _summary(path: Path) -> dict[str, Any]:
    record = _read(path)
    return record.summary() if record else {}


def _upgrade_digest(old: dict[str, Any]) -> None:
    """Version 1 had a list for each kind, and no order between them. The user has the last word."""
    items = [Item("user", text) for text in old["words"][:1]]
    items += [Item("summary", old["summary"])] * bool(old["summary"])
    items += [Item("report", text) for text in old["reports"]]
    items += [Item("call", "", title=text) for text in old["calls"]]
    items += [Item("call", "(outcome unknown)", title=text) for text in old["unfinishedCalls"]]
    items += [Item("assistant", text) for text in old["outputs"]]
    items += [Item("user", text) for text in old["words"][1:]]
    placed = [evolve(item, position=at) for at, item in enumerate(items)]
    old["items"] = converter.unstructure(placed)


def _read(path: Path) -> Record | None:
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] == 1:
            _upgrade_digest(stored["digest"])
        elif stored["version"] != VERSION:
            raise ValueError(
                f"its version is {stored['version']}, and this release reads 1 to {VERSION}"
            )
        stored["digest"][_WITHOUT_PROGRESS] = stored["digest"]["barren"]
        return converter.structure(stored, Record)
    except FileNotFoundError, NotADirectoryError:
        return None
    except Exception as error:
        log.warning("the migration record %s cannot be read, and was left alone: %s", path, error)
        return None
