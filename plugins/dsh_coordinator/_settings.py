"""The coordinator's settings, which share a file with those of migrate-on-429."""

from attrs import frozen

from dsh_hooks import setting


@frozen
class CoordinatorSettings:
    file = "migrate-on-429.json"
    file_variable = "DSH_MIGRATE_ON_429_CONFIG"

    provider_burst_sessions: int = setting(
        2,
        ("Sessions in a burst", "判定整体限流的会话数"),
        (
            "This many rate-limited sessions mean that the provider is limiting everyone.",
            "达到此数量的会话被限流，即认为服务商在整体限流。",
        ),
        minimum=2,
        maximum=20,
    )
    provider_burst_count: int = setting(
        3,
        ("Failures in a burst", "判定整体限流的失败次数"),
        ("Rate-limit failures of those sessions, in all.", "这些会话的限流失败总次数。"),
        minimum=2,
        maximum=50,
    )
    provider_burst_window_ms: int = setting(
        30_000,
        ("Length of a burst", "整体限流的统计窗口"),
        minimum=5000,
        maximum=300_000,
    )
    global_cooldown_ms: int = setting(
        60_000,
        ("Cooldown", "冷却时间"),
        (
            "Automatic continues and migrations pause this long after a burst or a migration.",
            "整体限流或迁移之后，自动继续和自动迁移暂停的时长。",
        ),
        minimum=5000,
        maximum=600_000,
    )
