"""`dsh-hooks status`."""

import json
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import click

from dsh_hooks.cli.offline import offline_host
from dsh_hooks.cli.overnight.summary import describe, recovery_as_json
from dsh_hooks.cli.overnight.words import columns
from dsh_hooks.host.journal import Recovery
from dsh_hooks.host.journal.database import JournalError
from dsh_hooks.host.journal.runs import Runs
from dsh_hooks.model.text import printable

MOST_RECOVERIES = 10
MOST_RUNS = 5
SOURCES = {"provider": "announced", "refusals": "learned", "settings": "from settings"}


@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print every plugin's status as JSON.")
def command(as_json: bool) -> None:
    """Show learned limits, waiting sessions, recoveries and unfinished runs of all processes."""
    with offline_host() as host:
        status, recoveries = host.status(), host.journal.recent()
    runs = _unfinished_runs(Runs(host.home))
    if as_json:
        journal = {"recoveries": list(map(recovery_as_json, recoveries)), "unfinishedRuns": runs}
        click.echo(json.dumps(status | journal, indent=2))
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
    _from_the_journal(recoveries, runs)


def _unfinished_runs(runs: Runs) -> list[dict[str, Any]]:
    try:
        ids = runs.ids(unfinished=True)[:MOST_RUNS]
    except JournalError as error:
        click.echo(f"Runs and recoveries cannot be seen: {error}", err=True)
        return []
    return [{"run": each, "underWay": runs.presence(each).is_alive()} for each in ids]


def _from_the_journal(recoveries: Sequence[Recovery], runs: Sequence[Mapping[str, Any]]) -> None:
    def row(each: Recovery) -> tuple[str, str, str]:
        return _when(each.at * 1000), each.session_id or each.provider or "", describe(each)

    others = [each for each in recoveries if each.kind != "migrated" and not each.is_advice]
    sections: dict[str, Sequence[Sequence[str]]] = {
        "Other recent recoveries": [row(each) for each in others[:MOST_RECOVERIES]],
        "Advice": [row(each) for each in recoveries if each.is_advice][:1],
        "Unfinished runs": [
            (each["run"], "under way" if each["underWay"] else "can be resumed") for each in runs
        ],
    }
    for title, rows in sections.items():
        if rows:
            _section(title, rows)


def _section(title: str, rows: Sequence[Sequence[str]]) -> None:
    click.secho(title, bold=True)
    cells = [[printable(str(cell), 300) for cell in row] for row in rows] or [["(none)"]]
    for line in columns(cells):
        click.echo(f"  {line}")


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
