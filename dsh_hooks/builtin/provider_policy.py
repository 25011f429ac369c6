"""The provider's own retry policy, as dsh's `llm-retry` would apply it."""

from collections.abc import Mapping
from functools import partial

from dsh_hooks import Context, Decision, Defer, Failure, Rest, Retry, RetryPolicy, backoff, hookimpl

priority = -50
KEPT_WAIT = 60
"""A stated wait of up to this many seconds is never cut short."""


@hookimpl
def agent_request_error(
    failure: Failure,
    retries: Mapping[str, int],
    policy: RetryPolicy | None,
    context: Context[None],
) -> Retry | Defer[Decision] | None:
    if policy is None:
        return None
    previous = retries.get(context.name, 0)
    if policy.mode == "always":
        retry = _retry(failure, policy, previous, context)
        return Defer(
            partial(_downstream_first, retry), "retry, unless a later plugin decides otherwise"
        )
    waits_too_long = (failure.retry_after or 0) * 1000 > policy.max_delay_ms
    if previous >= policy.max_retries or not policy.covers(failure) or waits_too_long:
        return None
    return _retry(failure, policy, previous, context)


def _retry(failure: Failure, policy: RetryPolicy, previous: int, context: Context[None]) -> Retry:
    cap, stated = policy.max_delay_ms / 1000, failure.retry_after or 0
    jitter = context.random.uniform(1 - policy.jitter_ratio, 1 + policy.jitter_ratio)
    own = min(backoff(previous, policy.initial_delay_ms / 1000, cap) * jitter, cap)
    # A stated wait of a few milliseconds must not turn the backoff off.
    delay = max(own, stated if stated <= max(cap, KEPT_WAIT) else 0)
    most = policy.max_retries if policy.mode == "normal" else None
    return Retry(delay, max_retries=most, by=context.name)


async def _downstream_first(retry: Retry, rest: Rest[Decision]) -> Decision:
    return await rest() or retry
