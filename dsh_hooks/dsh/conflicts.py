"""The JavaScript plugins that would fight with ours over the same failures."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dsh_hooks.dsh.patchfile import PATCH_NAME, PatchFile, profile_bundles, profiles

_RIVAL = re.compile(
    r"(?:^|[/\\])(dsh-auto-continue-429|dsh-migrate-on-429|dsh-reconnect)(?:$|[/\\@.])",
    re.IGNORECASE,
)


def _rival(*names: object) -> str | None:
    return next((found[1] for name in names if (found := _RIVAL.search(str(name)))), None)


def _rows(entries: Any) -> Iterator[dict[str, Any]]:
    for row in entries if isinstance(entries, list) else []:
        if isinstance(row, dict):
            yield row
            yield from _rows(row.get("config"))  # A group's config is more rows.


def _inserted(entries: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    return (row for entry in entries for row in _rows(entry.get("insert")))


def _active(layers: list[PatchFile], profile: Path | None) -> Iterator[str]:
    entries = [entry for layer in layers for entry in layer.entries]
    switches = {str(entry.get("id")): entry["disabled"] for entry in entries if "disabled" in entry}

    def is_on(row: dict[str, Any]) -> bool:
        return switches.get(str(row.get("id")), row.get("disabled")) is not True

    for layer in layers:
        for row in filter(is_on, _inserted(layer.entries)):
            if rival := _rival(row.get("name"), row.get("id")):
                yield f"{rival} is active: remove its row from {layer.path}"
    if profile is None:
        return
    for bundle in filter(_rival, profile_bundles(profile)):
        rows = list(_inserted(PatchFile(profile / "node_modules" / bundle / PATCH_NAME).entries))
        if any(map(is_on, rows or [{"id": _rival(bundle)}])):
            remedy = f"dsh plugin --profile {profile.name} remove {bundle}"
            yield f"{_rival(bundle)} is active in profile {profile.name}: run `{remedy}`"


def conflicts(home: Path) -> list[str]:
    """A line for each active rival, with the remedy. Raises `PatchError`."""
    shared = PatchFile(home / PATCH_NAME)
    found = list(_active([shared], None))
    for profile in profiles(home):
        found += _active([PatchFile(profile / PATCH_NAME), shared], profile)
    return list(dict.fromkeys(found))
