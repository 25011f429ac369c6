"""The coordinator's settings, which share a file with those of migrate-on-429."""

from typing import cast

from attrs import NOTHING, frozen

from dsh_hooks import bilingual, setting

REDIS_SCHEMES = ("redis://", "rediss://", "unix://")


@frozen
class KnownLimit:
    """A limit of each model of `provider`, or of one `provider/model`. 0 means no limit."""

    route: str = setting(cast(str, NOTHING), ("Provider or provider/model", "服务商或 服务商/模型"))
    tokens_per_minute: int = setting(0, ("Tokens a minute", "每分钟 token 数"), minimum=0)
    requests_per_minute: int = setting(0, ("Requests a minute", "每分钟请求数"), minimum=0)
    concurrent: int = setting(0, ("Requests at once", "并发请求数"), minimum=0)

    def is_of(self, provider: str) -> bool:
        return self.route.strip().partition("/")[0].casefold() == provider.casefold()

    def covers(self, route: str) -> bool:
        return f"{route}/".casefold().startswith(f"{self.route.strip()}/".casefold())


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
    pacing: bool = setting(
        True,
        ("Pace sessions together", "统一调度会话"),
        (
            "At a rate limit requests take turns, and in an outage one tests the provider for all.",
            "遇到限流时请求排队发送；服务中断时只由一个请求探测。",
        ),
    )
    known_limits: tuple[KnownLimit, ...] = setting(
        (),
        ("Known limits", "已知限额"),
        (
            "Optional, as limits are learned. These are never exceeded. 0 means no limit.",
            "可选，限额会自动学习。此处填写的限额绝不会被超出。0 表示不限。",
        ),
    )
    store_url: str = setting(
        "",
        ("Shared store", "共享存储"),
        (
            "A redis:// URL, for several machines. If empty, this machine's processes use a file.",
            "多台机器可填 redis:// 地址。留空则本机进程通过文件共享。",
        ),
        secret=True,
    )

    def __attrs_post_init__(self) -> None:
        if self.store_url.strip() and not self.store_url.strip().lower().startswith(REDIS_SCHEMES):
            raise ValueError(
                bilingual(
                    "it must be empty or begin with {schemes}",
                    "必须留空，或以 {schemes} 开头",
                    schemes=bilingual(" or ".join(REDIS_SCHEMES), " 或 ".join(REDIS_SCHEMES)),
                )
            )

    def known_limit(self, route: str) -> KnownLimit | None:
        """The most specific entry that covers a `provider/model`."""
        covering = (limit for limit in self.known_limits if limit.covers(route))
        return max(covering, key=lambda limit: len(limit.route), default=None)
