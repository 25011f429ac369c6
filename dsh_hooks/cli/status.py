"""`dsh-hooks status`."""

import json
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import click

from dsh_hooks.cli.offline import offline_host
from dsh_hooks.model.text import printable

SOURCES = {"provider": "announced", "refusals": "learned", "settings": "from settings"}


@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print every plugin's status as JSON.")
def command(as_json: bool) -> None:
    """Show learned limits, waiting sessions and recent migrations, across all processes."""
    with offline_host() as host:
        status = host.status()
    if as_json:
        click.echo(json.dumps(status, indent=2))
        return
    if problem := status.get("sharedStore", {}).get("problem"):
        click.echo(f"Running processes cannot be seen: {printable(problem)}", err=True)
    cooldown = status.get("globalCooldown", {})
    _section("Routes", [_route(route) for route in status.get("routes", ())])
    _section(
        "Cooldowns",
        [(name, f"ends {_when(until)}") for name, until in cooldown.get("providers", {}).items()],
    )
    _section(
        "Waiting sessions",
        [
            (
                each["session"],
                f"pid {each['pid']}",
                each["kind"],
                _when(each["until"]),
                each["cause"],
            )
            for each in status.get("waitingSessions", ())
        ],
    )
    migrations = [
        (_when(each["at"]), f"{each['from']} -> {each['to']}", each["reason"], each["file"] or "")
        for each in status.get("recentMigrations", ())
    ]
    _section("Recent migrations", migrations)


def _section(title: str, rows: Sequence[Sequence[str]]) -> None:
    click.secho(title, bold=True)
    cells = [[printable(str(cell), 300) for cell in row] for row in rows] or [["(none)"]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo(f"  {'  '.join(map(str.ljust, row, widths))}".rstrip())


def _route(route: Mapping[str, Any]) -> tuple[str, str, str]:
    limits = "; ".join(map(_limit, route["limits"])) or "no limit known"
    down = f", went down {_when(route['downSince'])}" if route["downSince"] else ""
    account = f" ({route['account']})" if route["account"] else ""
    return route["route"] + account, limits, f"{route['queued']} queued{down}"


def _limit(limit: Mapping[str, Any]) -> str:
    counted = f"{limit['unit']} in {limit['seconds']:g} s" if limit["seconds"] else "at once"
    return f"{limit['limit']:,} {counted} ({SOURCES.get(limit['source'], limit['source'])})"


def _when(epoch_ms: float | None) -> str:
    if epoch_ms is None:
        return ""
    seconds = round(epoch_ms / 1000 - time.time())
    return (
        f"in {timedelta(seconds=seconds)}" if seconds >= 0 else f"{timedelta(seconds=-seconds)} ago"
    )
