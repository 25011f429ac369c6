"""The state of all processes, as `plugin_status` gives it. Times are epoch milliseconds."""

from collections.abc import Sequence
from typing import Any

from dsh_coordinator.records import Record


def status(records: Sequence[Record], cooldown_ms: int, now: float) -> dict[str, Any]:
    cooldowns: dict[str, int] = {}
    routes: dict[tuple[str, str], dict[str, Any]] = {}
    live = [record for record in records if record.lease > now]
    for record in sorted(records, key=lambda record: record.at):
        for provider, until in record.cooldowns.items():
            if until > now:
                cooldowns[provider] = max(cooldowns.get(provider, 0), _ms(until))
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
            "active": bool(cooldowns),
            "until": max(cooldowns.values(), default=0),
            "cooldownMs": cooldown_ms,
            "inflight": any(record.migrating for record in live),
            "lastMigrationAt": _ms(max(record.migrated_at for record in records)),
            "providers": cooldowns,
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
