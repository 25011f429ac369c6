"""Reads an answer that would end the turn."""

import re
from collections.abc import Callable

from attrs import evolve

from dsh_hooks import OVERFLOW, PASSING_CODES, AnswerSample, Failure, Request, bilingual
from dsh_watchdog import problems
from dsh_watchdog.leaks import leaked_tool_call
from dsh_watchdog.problems import Problem
from dsh_watchdog.relay_errors import appended_error, relay_error
from dsh_watchdog.repetition import repeated_length
from dsh_watchdog.streams import is_blank

FILTERED = {
    *("content_filter", "content_filtered", "sensitive", "safety", "prohibited_content"),
    *("recitation", "blocklist", "spii", "guardrail_intervened"),
}
WINDOW_FULL = {"model_context_window_exceeded", "model_length", "context_length_exceeded"}
UNFINISHED = {"max_tokens", "length", "max_output_tokens", "pause_turn"}
CALLS_A_TOOL = {"tool_use", "tool_calls", "function_call"}
LIMIT_CODES = {OVERFLOW, "RATE_LIMIT", "QUOTA"}
DAY = 86_400
FEW_TOKENS = 16
LONGEST_TOKEN = 16
TINY_CONTINUATIONS = 5
LARGE_INPUT = 2000
LONG_REPETITION = 8000
# With the waits between them, this many attempts outlast a limit that counts by the minute.
ATTEMPTS_FOR_A_PASSING_ERROR = 8
_STOP_REASON_IN_ERROR = r"(?:stop reason:?|finish_reason:|stopped with:) (\w+)"
_NO_WORDS = r"(?is)(?:<think(?:ing)?>(?:(?!</think).)*)?(?:</think(?:ing)?>)?\Z"
# What a relay writes where the model wrote nothing, and a model's own marks for the end.
_PLACEHOLDER = (
    r"(?i)(?:\.{3}|…+|[(\[](?:no content|empty(?: response| message)?)[)\]]"
    r"|(?:(?:<[|｜][\w▁]{1,40}[|｜]>|</s>)\s*)+)\Z"
)


def stop_reason(answer: AnswerSample) -> str:
    """The provider's word. Where the stream cannot be seen, the harness's error may name it."""
    named = answer.failure and re.search(_STOP_REASON_IN_ERROR, answer.failure.message)
    return (answer.stop_reason or (named[1] if named else "")).lower()


def is_unfinished(answer: AnswerSample) -> bool:
    return answer.ending == "limit" or stop_reason(answer) in UNFINISHED


def refusal(answer: AnswerSample) -> Problem | None:
    reason = stop_reason(answer)
    if reason in FILTERED:
        return problems.CONTENT_FILTER.quoting(f"stop reason {reason}")
    return problems.REFUSAL.quoting("stop reason refusal") if reason == "refusal" else None


def overflow(answer: AnswerSample, request: Request) -> Failure | None:
    """An overflow that came as a stop reason, or as an answer with room for only a word."""
    reason = stop_reason(answer)
    if reason in WINDOW_FULL:
        cause = bilingual("the context window is full ({r})", "上下文窗口已满（{r}）", r=reason)
        return Failure(OVERFLOW, cause)
    # Some clients never ask for fewer than 16 tokens. So few prove it only when they keep coming.
    most = FEW_TOKENS if answer.continuations >= TINY_CONTINUATIONS else 1
    # A relay that drops a cut tool call shows little of it, but reports all its tokens.
    tokens = answer.output_tokens or answer.output.length // 4
    tiny = tokens <= most and answer.output.length <= most * LONGEST_TOKEN and not answer.tool_calls
    asked_for_more = request.max_tokens is None or request.max_tokens > FEW_TOKENS
    large = max(answer.input_tokens, request.tokens) >= LARGE_INPUT
    if answer.ending == "limit" and tiny and asked_for_more and large:
        cause = bilingual(
            "the input leaves no room for an answer, which was cut off after a word",
            "输入过长，回答刚开头就被截断",
        )
        return Failure(OVERFLOW, cause)
    return None


def error_as_text(
    answer: AnswerSample, classify: Callable[[Failure], Failure]
) -> Failure | Problem | None:
    """An overflow is given as the failure that it is, for the plugins that mend those."""
    if answer.ending != "stop" or answer.echoed:
        return None
    text = own_text(answer).strip()
    # A relay that answers in the model's place has no reasoning to send.
    reasoned = answer.output.length > 2 * answer.text_length

    def read(error: str) -> Failure:
        return classify(Failure(problems.ERROR_AS_TEXT.code, error))

    whole = not reasoned and relay_error(text, lambda error: read(error).code in LIMIT_CODES)
    error = text if whole else appended_error(text)
    if error is None:
        return None
    reading = read(error)
    if reading.code == OVERFLOW:
        return reading
    problem = evolve(problems.ERROR_AS_TEXT.quoting(error), retry_after=reading.retry_after)
    if _may_pass(reading):
        return evolve(problem, attempts=ATTEMPTS_FOR_A_PASSING_ERROR, may_pass=True)
    return problem


def _may_pass(error: Failure) -> bool:
    if error.code == "QUOTA":
        return 0 < (error.retry_after or 0) <= DAY
    if error.code == problems.ERROR_AS_TEXT.code:  # Its words say nothing, but a status may.
        return re.search(r"\b(?:429|50[0234]|52\d)\b", error.message) is not None
    return error.code in PASSING_CODES


def broken(answer: AnswerSample) -> Problem | None:
    """What is wrong with an answer that stopped normally."""
    if answer.tool_calls:
        return problems.MALFORMED_TOOL_CALL
    if has_no_words(answer):
        return problems.NO_ANSWER
    if is_leak(answer):
        return problems.LEAKED_TOOL_CALL
    # Some relays give this stop reason to every answer, so the model can overrule it.
    lost = stop_reason(answer) in CALLS_A_TOOL and problems.NO_TOOL_NEEDED not in answer.text
    return problems.LOST_TOOL_CALL if lost else None


def is_leak(answer: AnswerSample) -> bool:
    return not answer.echoed and leaked_tool_call(answer.text, answer.tools)


def not_worth_continuing(answer: AnswerSample) -> Problem | None:
    """Why an unfinished answer must be written afresh. Only plain text can be continued."""
    if answer.tool_calls or is_leak(answer):
        return problems.CUT_TOOL_CALL
    if has_no_words(answer):
        return problems.CUT_REASONING
    return None


def ends_in_a_loop(answer: AnswerSample) -> bool:
    """Whether a repetition ran into the output limit before any sample of the stream caught it."""
    return repeated_length(answer.output.tail, prose=True) >= LONG_REPETITION


def own_text(answer: AnswerSample) -> str:
    """The text without what earlier requests wrote."""
    return answer.text[-answer.text_length :] if answer.text_length else ""


def has_no_words(answer: AnswerSample) -> bool:
    """Some relays leave the reasoning in the text, between tags."""
    text = own_text(answer)
    if is_blank(text) or re.match(_NO_WORDS, text.strip()):
        return True
    return not answer.echoed and re.match(_PLACEHOLDER, text.strip()) is not None
