"""What follows a broken answer: a resend, then a word to the model, and in the end a stop."""

from collections import Counter
from contextlib import suppress
from typing import Any

from attrs import Factory, define

from dsh_hooks import (
    PASSING_CODES,
    Context,
    Decision,
    Defer,
    Message,
    Request,
    Rest,
    Retry,
    Stop,
    UnknownSession,
    backoff,
    bilingual,
    probe,
)
from dsh_watchdog.problems import MARK, NO_ANSWER, SMALLER_PIECES, Problem

MOST_FAILURES = 12
RESENDS_BEFORE_PROBING = 2
LONGEST_WAIT = 60
LONG_HISTORY = 2000
# A long answer is cut at these counts; a short one is more likely the network's fault.
LONG_ANSWER = 400
LONG_CUTS_BEFORE_TELLING = 3
CUTS_BEFORE_TELLING = 6


@define
class Step:
    """What the watchdog has seen in one step of a session."""

    position: tuple[int, int]
    failures: Counter[str] = Factory(Counter)
    """The watchdog's own, by code."""
    timeouts: int = 0
    cuts: int = 0
    long_cuts: int = 0
    told: set[str] = Factory(set)
    """The codes that the model has had advice about."""
    texts_without_usage: set[str] = Factory(set)
    found: tuple[str, Problem] | None = None
    """The last problem, with the id of its request."""


def remedy(
    context: Context[Any], request: Request, step: Step, problem: Problem
) -> Decision | Defer[Decision]:
    if not problem.may_pass or step.failures[problem.code] < RESENDS_BEFORE_PROBING:
        return _next_remedy(context, request, step, problem)

    async def probe_first(rest: Rest[Decision]) -> Decision | None:
        # If a tiny request fares no better, the model is not at fault. The later plugins know how
        # to wait for a route, so this failure is theirs, and is not counted here.
        trouble = await probe(context, request.session.id)
        if trouble and trouble.code in (problem.code, *PASSING_CODES) and (waits := await rest()):
            return waits
        own = _next_remedy(context, request, step, problem)
        return await own.work(rest) if isinstance(own, Defer) else own

    return Defer(probe_first, "probe the route, then wait for it or resend")


def _next_remedy(
    context: Context[Any], request: Request, step: Step, problem: Problem
) -> Decision | Defer[Decision]:
    step.failures[problem.code] += 1
    count, total = step.failures[problem.code], step.failures.total()
    stop = Stop(stop_reason(problem, total, told=bool(step.told)))
    if total >= MOST_FAILURES:
        return stop
    if (
        problem is NO_ANSWER
        and problem.code in step.told
        and request.history_tokens >= LONG_HISTORY
    ):
        # A relay may be swallowing an overflow, which a later plugin can find out and mend.
        async def ask_the_others(rest: Rest[Decision]) -> Decision:
            return await rest() or stop

        return Defer(ask_the_others, "stop, unless a later plugin has a remedy")
    if count >= problem.attempts:
        return stop
    # The model is at fault more often than the provider, so the first resend does not wait.
    wait = backoff(count - 2, 1, LONGEST_WAIT) if count > 1 else 0
    stated = min(problem.retry_after or 0, LONGEST_WAIT)
    retry = Retry(max(wait, stated), max_retries=problem.attempts - 1, earliest=stated)
    if count not in problem.tell_at:
        return retry

    async def tell_and_resend(_: Rest[Decision]) -> Decision:
        step.told.add(problem.code)
        await tell(context, request.session.id, MARK + problem.advice, problem.cause)
        return retry

    return Defer(tell_and_resend, "tell the model, and resend")


def remedy_for_cuts(context: Context[Any], session_id: str, step: Step) -> Defer[Decision] | None:
    """Ask for smaller pieces, once. When to resend a cut stream is up to the later plugins."""
    due = step.long_cuts >= LONG_CUTS_BEFORE_TELLING or step.cuts >= CUTS_BEFORE_TELLING
    if not due or "cut" in step.told:
        return None

    async def tell_and_resend(_: Rest[Decision]) -> Decision:
        step.told.add("cut")
        advice = f"{MARK}Your last answers were cut off on their way and lost. {SMALLER_PIECES}"
        cause = bilingual("a long answer is cut off each time", "较长的回答每次都被中途切断")
        await tell(context, session_id, advice, cause)
        return Retry()

    return Defer(tell_and_resend, "ask the model for smaller pieces, and resend")


async def tell(context: Context[Any], session_id: str, advice: str, cause: str) -> None:
    await tell_if_open(context, session_id, advice)
    line = bilingual("Told the model what went wrong: {c}.", "已提醒模型：{c}。", c=cause)
    await context.host.report_remedy(session_id, "tell", line)


async def tell_if_open(context: Context[Any], session_id: str, text: str) -> None:
    with suppress(UnknownSession):
        await context.harness.tell(session_id, Message(text))


def stop_reason(problem: Problem, attempts: int = 1, told: bool = False) -> str:
    if attempts == 1:
        return bilingual(
            "{cause}. {help}", "{cause}。{help}", cause=problem.cause, help=problem.help
        )
    return bilingual(
        "{cause}. It was tried {n} times{told}. {help}",
        "{cause}。已尝试 {n} 次{told}。{help}",
        cause=problem.cause,
        n=attempts,
        told=bilingual(", and the model was told", "，也提醒过模型") if told else "",
        help=problem.help,
    )
