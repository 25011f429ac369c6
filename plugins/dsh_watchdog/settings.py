"""The watchdog's settings."""

from attrs import frozen

from dsh_hooks import setting


@frozen
class WatchdogSettings:
    check_answers: bool = setting(
        True,
        ("Reject broken answers", "拒收异常回答"),
        (
            "An answer with no text, a tool call or a relay's error written as text, or no usage.",
            "没有正文、把工具调用或中转站报错写成文本、或没有用量的回答。",
        ),
    )
    stop_loops: bool = setting(
        True,
        ("Stop loops", "终止循环"),
        (
            "Output that repeats without end, and tool calls that keep giving the same results.",
            "无休止重复的输出，以及结果始终相同的重复工具调用。",
        ),
    )
    stall_timeout_ms: int = setting(
        300_000,
        ("Wait for a stalled answer", "回答停滞的等待时限"),
        (
            "An answer that has begun and then stalls is resent after this, "
            "then given twice as long. 0 waits for ever.",
            "回答开始后停滞超过此时限即重试，下次时限加倍。0 表示一直等待。",
        ),
        minimum=0,
    )
    max_continuations: int = setting(
        10,
        ("Continuations of one answer", "单个回答的续写次数"),
        (
            "How often the model is asked to go on after the output limit.",
            "达到输出上限后，最多让模型续写多少次。",
        ),
        minimum=0,
        maximum=100,
    )
