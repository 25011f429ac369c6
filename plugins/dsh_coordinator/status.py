"""The state of all processes, as `plugin_status` gives it. Times are epoch milliseconds."""

from collections.abc import Sequence
from typing import Any

from dsh_coordinator.sharing.records import Record
from dsh_hooks import Cooldowns


def cooldowns(records: Sequence[Record], length: float, now: float) -> Cooldowns:
    ends = sorted((until, name) for record in records for name, until in record.cooldowns.items())
    return Cooldowns(
        {provider: until for until, provider in ends if until > now},
        length,
        any(record.migrating for record in records if record.lease > now),
        max(record.migrated_at for record in records),
    )


def status(records: Sequence[Record], cooldown: Cooldowns, now: float) -> dict[str, Any]:
    routes: dict[tuple[str, str], dict[str, Any]] = {}
    live = [record for record in records if record.lease > now]
    for record in sorted(records, key=lambda record: record.at):
        for route in record.routes:
            name = f"{route.provider}/{route.model}"
            account = record.accounts.get(route.provider, "")
            shown = routes.setdefault(
                (name, account),
                {"route": name, "account": account, "limits": [], "queued": 0, "downSince": None},
            )
            shown["limits"] = [limit._asdict() for limit in route.limits] or shown["limits"]
            if record.lease > now:
                shown["queued"] += route.queued
                shown["downSince"] = route.down_since and _ms(route.down_since)
    return {
        "globalCooldown": {
            "active": bool(cooldown.until),
            "until": _ms(max(cooldown.until.values(), default=0)),
            "cooldownMs": _ms(cooldown.length),
            "inflight": cooldown.migrating,
            "lastMigrationAt": _ms(cooldown.migrated_at),
            "providers": {provider: _ms(until) for provider, until in cooldown.until.items()},
        },
        "routes": [routes[key] for key in sorted(routes)],
        "waitingSessions": [
            wait._asdict() | {"until": wait.until and _ms(wait.until), "pid": record.pid}
            for record in live
            for wait in record.waiting
        ],
    }


def _ms(moment: float) -> int:
    return round(moment * 1000)
