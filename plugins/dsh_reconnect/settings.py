"""The settings of reconnect."""

from attrs import frozen

from dsh_hooks import setting


@frozen
class ReconnectSettings:
    max_delay_ms: int = setting(
        60_000,
        ("Longest wait", "最长等待"),
        (
            "Caps one wait between retries. A wait that the provider states is not capped.",
            "单次重试等待的上限。服务商指定的等待时间不受此限。",
        ),
        minimum=1000,
        clamp=False,
        presets=(1000, 2000, 5000, 10_000, 30_000, 60_000, 120_000),
    )
    retry_quota: bool = setting(
        False,
        ("Retry a spent quota", "额度用尽时重试"),
        (
            "Wait for a top-up, or for a reset more than a day away.",
            "等待充值，或等待一天以上的额度重置。",
        ),
    )
    retry_unknown: bool = setting(
        True,
        ("Retry unknown errors without limit", "无限重试未知错误"),
    )
    unknown_max_retries: int = setting(
        3,
        ("Retries for unknown errors", "未知错误的重试次数"),
        ("Applies when they are not retried without limit.", "仅在关闭无限重试时生效。"),
        minimum=0,
        maximum=100,
    )
    max_billed_failures: int = setting(
        20,
        ("Billed failures in one step", "单个步骤的计费失败上限"),
        (
            "Stop after this many failed attempts that cost money. 0 means no limit.",
            "产生费用的失败达到此次数后停止。0 表示不限。",
        ),
        minimum=0,
        maximum=10_000,
    )
