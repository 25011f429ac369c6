"""The durable record of each migration, and the handoff files."""

import json
import logging
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

from attrs import Factory, frozen

from dsh_hooks import converter, write_private
from dsh_migrate_on_429.handoff.digest import HANDOFF_ID_PREFIX, Digest
from dsh_migrate_on_429.handoff.message import Budget

VERSION = 1
RECENT = 20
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
        self._done = self.folder / "records"
        self._pending = self._done / "pending"
        self._recent: dict[Path, dict[str, Any]] = {}
        self._listed_at: int | None = None

    def write_document(self, record: Record, text: str) -> Path:
        name = re.sub(r"[^\w-]", "_", record.session_id, flags=re.ASCII)[:120]
        moment = datetime.fromtimestamp(record.at / 1000, UTC).isoformat(timespec="milliseconds")
        path = self.folder / f"{name}-{re.sub('[:.]', '-', moment.removesuffix('+00:00'))}Z.md"
        write_private(path, text.encode(errors="replace"))
        return path

    def begin(self, record: Record) -> None:
        text = json.dumps(converter.unstructure(record), ensure_ascii=False)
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

    def digest(self, identifier: str) -> Digest | None:
        try:
            name = f"{UUID(identifier)}.json"
        except ValueError:
            return None
        record = _read(self._pending / name) or _read(self._done / name)
        return record.digest if record else None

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


def _read(path: Path) -> Record | None:
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] != VERSION:
            raise ValueError(
                f"its version is {stored['version']}, and this release reads {VERSION}"
            )
        return converter.structure(stored, Record)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except Exception as error:
        log.warning("the migration record %s cannot be read, and was left alone: %s", path, error)
        return None
