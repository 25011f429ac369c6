"""The plugin's settings. The first eight keys are those of the JavaScript plugin."""

from typing import Literal

from attrs import frozen

from dsh_hooks import setting


@frozen
class MigrateSettings:
    file_variable = "DSH_MIGRATE_ON_429_CONFIG"

    enabled: bool = setting(
        True,
        ("Main switch", "总开关"),
        (
            "Off, nothing is continued or migrated, not even by hand.",
            "关闭后不再继续或迁移任何会话，手动迁移也不可用。",
        ),
    )
    quick_on: bool = setting(
        True,
        ("Recover automatically", "自动恢复"),
        (
            "Continues, trims and migrates by itself. This is the switch beside the composer.",
            "自动继续、精简和迁移。即输入框旁的开关。",
        ),
    )
    button_hidden: bool = setting(False, ("Hide the composer controls", "隐藏输入框旁的控件"))
    migrate_threshold: int = setting(
        3,
        ("Failed turns before migrating", "迁移前的失败轮数"),
        minimum=2,
        maximum=50,
    )
    window_ms: int = setting(
        180_000,
        ("Window for failed requests", "失败请求的统计窗口"),
        minimum=30_000,
        maximum=3_600_000,
    )
    llm_summary: bool = setting(
        True,
        ("Add a summary by the model", "附加模型生成的摘要"),
        ("One request, about what the handoff leaves out.", "仅一次请求，概括交接未包含的内容。"),
    )
    continue_message: str = setting(
        "continue",
        ("Continue message", "继续消息"),
        ("Sent after a turn that a limit ended.", "某一轮因限额而中断后发送。"),
    )
    reconcile_delay_ms: int = setting(
        3000,
        ("Delay before tidying workspaces", "整理工作区前的延迟"),
        ("After start, stray sessions join their workspace.", "启动后把遗漏的会话归入其工作区。"),
        minimum=0,
        maximum=3_600_000,
    )
    handoff_mode: Literal["auto", "new-session", "in-place"] = setting(
        "auto",
        ("Where the task goes on", "任务在何处继续"),
        (
            "auto: a new session, unless a caller awaits this one or it has work under way.",
            "auto：使用新会话，除非有调用方在等待本会话，或仍有子代理、后台任务或目标在进行。",
        ),
    )
    handoff_budget_bytes: int = setting(
        400_000,
        ("Largest handoff message", "交接消息的大小上限"),
        (
            "In bytes. The provider's limit usually allows less.",
            "单位为字节。服务商的限额通常更低。",
        ),
        minimum=3000,
        maximum=1_000_000,
    )
    trim_when_throttled: bool = setting(
        False,
        ("Trim the history under a token limit", "受 token 限额时精简历史"),
        (
            "A session that mostly waits sends less, and so finishes sooner, but forgets details.",
            "大部分时间在等待的会话将发送更少内容，从而更快完成，但会遗忘一些细节。",
        ),
    )

    @property
    def active(self) -> bool:
        return self.enabled and self.quick_on

    @property
    def request_threshold(self) -> int:
        return max(2 * self.migrate_threshold, self.migrate_threshold + 3)

    @property
    def continue_text(self) -> str:
        return self.continue_message.strip() or "continue"
