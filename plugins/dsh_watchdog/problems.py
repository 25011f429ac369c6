"""Each thing that can be wrong with an answer: its words, and how often it is tried again."""

from attrs import evolve, frozen

from dsh_hooks import Failure, bilingual, printable, redact

MARK = "[dsh-hooks] "


@frozen
class Problem:
    """`advice` goes to the model at the step's `tell_at`th failures, and the last one stops it."""

    code: str
    cause: str
    advice: str = ""
    help: str = bilingual(
        "Send a message to try again, or use another model or provider.",
        "可发送消息重试，或改用其他模型或服务商。",
    )
    tell_at: tuple[int, ...] = (3,)
    attempts: int = 6
    retry_after: float | None = None
    may_pass: bool = False
    """It reads like a limit or an outage, which is waited out if a probe meets it too."""

    def quoting(self, text: str) -> Problem:
        quote = printable(redact(text), 300)
        return evolve(self, cause=bilingual("{a}: {b}", "{a}：{b}", a=self.cause, b=quote))

    @property
    def failure(self) -> Failure:
        return Failure(self.code, self.cause, retry_after=self.retry_after)


SMALLER_PIECES = (
    "Work in smaller pieces: keep each answer and each tool call much shorter, "
    "and write a long file as a first part followed by several additions."
)
GO_ON = (
    f"{MARK}Your answer was cut off. Go on from the exact character where it stopped. "
    "Repeat nothing and add no introduction: the two parts will be joined."
)
STOP_REPEATING = (
    f"{MARK}You keep making the same tool calls and getting the same results. Stop repeating "
    "them: try another way, or say what blocks you. If you are waiting for something, sleep "
    "between checks. If the repeats go on, this turn will be stopped."
)

NO_ANSWER = Problem(
    "NO_ANSWER",
    bilingual("the model ended with no text and no tool call", "模型结束时既无正文也无工具调用"),
    "Your last answer had no text and no tool call. "
    "Go on with the task: call a tool, or write your final answer.",
)
LEAKED_TOOL_CALL = Problem(
    "LEAKED_TOOL_CALL",
    bilingual("the model wrote a tool call as text", "模型把工具调用写成了文本"),
    "Your last tool call came as plain text, so it did not run. Make it again as a real tool "
    "call. If you only meant to show such markup, put it in a code fence.",
    bilingual(
        "Check that the provider supports tool calls for this model, or use another.",
        "请确认服务商支持该模型的工具调用，或改用其他模型。",
    ),
)
ERROR_AS_TEXT = Problem(
    "ERROR_AS_TEXT",
    bilingual("the provider sent an error as the answer", "服务商把报错当作回答返回"),
    "An error message came in place of your last answer. Go on with the task. "
    "If you meant to report that error, say so in your own words and put it in backticks.",
)
NO_USAGE = Problem(
    "NO_USAGE",
    bilingual(
        "the answer came without the usage that this route reports, so it was probably cut off",
        "该线路平时会报告用量，此回答却没有，很可能已被截断",
    ),
    f"Your last answer was cut off on its way. Go on with the task. {SMALLER_PIECES}",
)
CUT_SHORT = Problem(
    "CUT_SHORT",
    bilingual("the answer stops in mid-sentence", "回答在句子中间中断"),
    NO_USAGE.advice,
)
MALFORMED_TOOL_CALL = Problem(
    "MALFORMED_TOOL_CALL",
    bilingual("a tool call came with no name or no id", "工具调用缺少名称或编号"),
    "Your last tool call had no name, so it did not run. Make it again.",
    LEAKED_TOOL_CALL.help,
)
NO_TOOL_NEEDED = "No tool is needed."
LOST_TOOL_CALL = Problem(
    "MALFORMED_TOOL_CALL",
    bilingual(
        "the answer ended for a tool call that never came", "回答以工具调用结束，却没有收到该调用"
    ),
    "Your last tool call was lost on its way, so it did not run. Make it again, more simply if "
    f'you can. If you meant to make none, begin your final answer with "{NO_TOOL_NEEDED}"',
    LEAKED_TOOL_CALL.help,
)
REPETITION = Problem(
    "REPETITION",
    bilingual("the model repeated itself without end", "模型不停地重复同样的内容"),
    "Your last answer repeated itself without end and was cut off. Take the next step directly. "
    "If you need very repetitive content, have a script produce it.",
)
STALL = Problem(
    "TIMEOUT",
    bilingual("the answer began and then stalled", "回答开始后停滞"),
    f"Your last answers stalled on their way and were lost. {SMALLER_PIECES}",
)
_LIMIT_HELP = bilingual(
    "Raise the model's output limit, or ask for less at a time.",
    "请调高模型的输出上限，或每次少要一些内容。",
)
CUT_TOOL_CALL = Problem(
    "OUTPUT_LIMIT",
    bilingual("the output limit cut off a tool call", "工具调用被输出上限截断"),
    f"Your last tool call reached the output limit and did not run. {SMALLER_PIECES}",
    _LIMIT_HELP,
    tell_at=(1, 3),
)
CUT_REASONING = Problem(
    "OUTPUT_LIMIT",
    bilingual("the output limit came before any answer", "尚未作答就达到了输出上限"),
    "You reached the output limit before you had answered. Think briefly, "
    "and take just the next small step.",
    _LIMIT_HELP,
    tell_at=(1, 3),
)
NEVER_ENDS = Problem(
    "OUTPUT_LIMIT",
    bilingual(
        "the answer is still unfinished after all its continuations",
        "续写次数已用完，回答仍未结束",
    ),
    help=bilingual(
        "Tell the model to go on, or raise watchdog.maxContinuations.",
        "可让模型继续，或调高 watchdog.maxContinuations。",
    ),
    tell_at=(),
    attempts=1,
)
# The model is told nothing about these: we never reword a task to get it past a filter.
REFUSAL = Problem(
    "REFUSAL",
    bilingual("the model's answer ended as a refusal", "模型拒绝作答"),
    help=bilingual(
        "Look at the task and at what the last tools returned.", "请检查任务内容和最近的工具结果。"
    ),
    tell_at=(),
    attempts=4,
)
CONTENT_FILTER = evolve(
    REFUSAL,
    code="CONTENT_FILTER",
    cause=bilingual(
        "the provider's content filter stopped the answer", "回答被服务商的内容过滤拦截"
    ),
)
