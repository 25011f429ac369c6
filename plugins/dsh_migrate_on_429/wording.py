"""What the user is told about each remedy and each stop."""

from collections.abc import Sequence

from dsh_hooks import Failure, Request, Stop, bilingual, printable
from dsh_migrate_on_429.diagnosis.causes import Change

FRESH_TOO_LARGE = bilingual(
    "Even a fresh session is too large: dsh's own prompt and tools do not fit. "
    "Choose another model, or a profile with fewer tools",
    "即使是全新的会话也过大：dsh 自身的提示词和工具就放不下。请换一个模型，或使用工具更少的配置",
)
FRESH_REFUSED = bilingual(
    "Tiny requests pass, but dsh's own prompt and tools are refused even with no conversation. "
    "Check that this model takes tools",
    "极小的请求可以通过，但即使没有对话，dsh 自身的提示词和工具也会被拒绝。请确认该模型支持工具",
)
MESSAGE_TOO_LARGE = bilingual(
    "There is no history to shed yet. Shorten the message, or put its bulk in a file and name that",
    "目前没有可以精简的历史。请缩短消息，或把主要内容放入文件并在消息中指明",
)
OPENING_REFUSED = bilingual(
    "Something that dsh adds to every session is refused, such as AGENTS.md or the list of skills",
    "dsh 为每个会话附加的内容被拒绝，例如 AGENTS.md 或技能说明",
)
USERS_WORDS = bilingual(
    "The request passes only without your own words, which are never reworded. "
    "Start a new session with other words",
    "只有去掉您的原话，请求才能通过，而您的原话不会被改写。请换一种说法，开始新的会话",
)
SWITCHED_OFF = bilingual(
    "Only a shorter history can mend this, and migration is switched off. "
    "Switch it on and write a message, or start a new session",
    "只有缩短历史才能解决，但迁移已关闭。请打开迁移后发送一条消息，或开始新的会话",
)
NO_PROGRESS = bilingual(
    "Another handoff would not help, since the last sessions in a row made no new tool call",
    "再次交接也无济于事，因为连续几个会话都没有新的工具调用",
)
NO_REMEDY = bilingual("Neither a resend nor a smaller session can help", "重发或缩小会话都无济于事")
_CHANGES = {
    "characters": ("Replaced broken characters in {what}", "已替换{what}中损坏的字符"),
    "reasoning": ("Left out the reasoning of {what}", "已略去{what}的思考内容"),
    "images": ("Withheld the images in {what}", "已隐去{what}中的图片"),
    "calls": ("Retold the tool calls of {what} as text", "已把{what}的工具调用改为文字叙述"),
    "content": ("Withheld {what}", "已隐去{what}"),
}


def cause_of(failure: Failure) -> str:
    if failure.limit and failure.requested and failure.requested > failure.limit:
        return bilingual(
            "the request needs {needed} tokens and the limit is {limit}",
            "请求需要 {needed} 个 token，而上限是 {limit}",
            needed=failure.requested,
            limit=failure.limit,
        )
    message = printable(failure.message, 300)
    return bilingual("{code}: {message}", "{code}：{message}", code=failure.code, message=message)


def stop(request: Request, failure: Failure, why: str) -> Stop:
    place = failure.address or request.route
    values = {"cause": cause_of(failure), "place": place, "why": why}
    return Stop(bilingual("{cause} (at {place}). {why}.", "{cause}（{place}）。{why}。", **values))


def not_again(successor: str | None) -> str:
    why = bilingual("a handoff failed", "上一次交接失败")
    if successor is not None:
        why = bilingual("its task moved to {to}", "任务已迁移到 {to}", to=successor)
    words = ("This session is not handed off again, because {why}", "该会话不会再次交接，因为{why}")
    return bilingual(*words, why=why)


def handoff_impossible(error: Exception) -> str:
    return bilingual(
        "The handoff failed: {error}",
        "交接失败：{error}",
        error=error.args[0] if error.args else error,
    )


def lowered(max_tokens: int, failure: Failure) -> str:
    return bilingual(
        "Lowered max_tokens to {cap}, since the provider refuses more ({cause})",
        "已把 max_tokens 降到 {cap}，因为服务商拒绝更大的值（{cause}）",
        cap=max_tokens,
        cause=cause_of(failure),
    )


def mended(changes: Sequence[Change], failure: Failure) -> str:
    (item, mend), count = changes[-1], len({item.id for item, _ in changes})
    if count > 1:
        what = bilingual("{count} messages", " {count} 条消息", count=count)
    elif item.kind == "result":
        what = bilingual(
            "one result of {tool}", "工具 {tool} 的一条结果", tool=printable(item.tool)
        )
    else:
        what = bilingual("one message", "一条消息")
    return bilingual(
        "{done}, which the provider refuses ({cause})",
        "{done}，因为服务商拒绝它（{cause}）",
        done=bilingual(*_CHANGES[mend], what=what),
        cause=cause_of(failure),
    )
