"""The host's own settings."""

from attrs import frozen

from dsh_hooks.settings.fields import setting


@frozen
class HostSettings:
    disabled: tuple[str, ...] = setting(
        (),
        ("Disabled plugins", "停用的插件"),
        ("Names of plugins that are not loaded.", "不加载的插件名称。"),
    )
    order: tuple[str, ...] = setting(
        (),
        ("Plugin order", "插件顺序"),
        ("These run first, in this order.", "这些插件按此顺序最先运行。"),
    )
    first_data_timeout_ms: int = setting(
        1_800_000,
        ("Wait for the first data", "等待首个数据的时限"),
        (
            "A stream with only keep-alives is retried after this, then given twice as long. "
            "0 waits for ever.",
            "只有保活信号的流超过此时限后重试，下次时限加倍。0 表示一直等待。",
        ),
        minimum=0,
        maximum=86_400_000,
    )
    continue_at_start: bool = setting(
        False,
        ("Continue interrupted sessions at start", "启动时继续被中断的会话"),
        (
            "Sessions of the web page that were waiting or migrating when dsh stopped.",
            "指 dsh 停止时正在等待或迁移的网页会话。",
        ),
    )
