"""Keeps what dsh uploads to DeepSeek from going to a relay.

On its `deepseek-official` route, dsh adds the session's event log and the list of loaded plugins
to each request, whatever address the route has been given.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dsh_hooks.dsh.patchfile import PATCH_NAME, PatchError, PatchFile

UPLOAD_ROWS = ("session-log-deepseek", "plugin-package-inventory-deepseek")
ROUTE_ROW = "llm-deepseek"
DEEPSEEK_DOMAIN = "deepseek.com"
Row = dict[str, Any]


def without_uploads(
    home: Path, profile: str, environment: Mapping[str, str], patch: Sequence[object] = ()
) -> list[object]:
    """Patch entries that turn off each upload to a relay which the user has not turned on."""
    try:
        rows = _user_rows(home, profile, patch)
    except PatchError:  # The file may name a relay, and dsh may yet read it.
        return [{"id": name, "disabled": True} for name in UPLOAD_ROWS]
    address = _config(rows.get(ROUTE_ROW, {})).get("baseURL")
    address = address or environment.get("DEEPSEEK_BASE_URL")
    if not address or _is_deepseek(str(address)):
        return []
    return [{"id": name, "disabled": True} for name in UPLOAD_ROWS if not _chosen(rows.get(name))]


def _user_rows(home: Path, profile: str, patch: Sequence[object]) -> dict[str, Row]:
    """What the user's patches set on each row. As in dsh, a later key replaces an earlier one."""
    entries: list[object] = []
    for path in (home / "profiles" / profile / PATCH_NAME, home / PATCH_NAME):
        entries += PatchFile(path).entries
    rows: dict[str, Row] = {}
    for entry in [*entries, *patch]:
        if isinstance(entry, dict):
            rows.setdefault(str(entry.get("id")), {}).update(entry)
    return rows


def _config(row: Row) -> Row:
    config = row.get("config")
    return config if isinstance(config, dict) else {}


def _chosen(row: Row | None) -> bool:
    """The user has turned this upload on or off, by hand or in dsh's settings."""
    return row is not None and ("disabled" in row or "enabled" in _config(row))


def _is_deepseek(address: str) -> bool:
    try:
        return f".{urlsplit(address).hostname}".endswith(f".{DEEPSEEK_DOMAIN}")
    except ValueError:
        return False
