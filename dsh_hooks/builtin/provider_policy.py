"""The provider's own retry policy, as dsh's `llm-retry` would apply it."""

from collections.abc import Mapping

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
    cap = policy.max_delay_ms / 1000
    stated = failure.retry_after or 0

    def retry(max_retries: int | None) -> Retry:
        jitter = context.random.uniform(1 - policy.jitter_ratio, 1 + policy.jitter_ratio)
        own = min(backoff(previous, policy.initial_delay_ms / 1000, cap) * jitter, cap)
        # A stated wait of a few milliseconds must not turn the backoff off.
        delay = max(own, stated if stated <= max(cap, KEPT_WAIT) else 0)
        return Retry(delay, max_retries=max_retries, by=context.name)

    async def downstream_first(rest: Rest[Decision]) -> Decision:
        return await rest() or retry(None)

    if policy.mode == "always":
        return Defer(downstream_first, "retry, unless a later plugin decides otherwise")
    if previous >= policy.max_retries or not policy.covers(failure) or stated > cap:
        return None
    return retry(policy.max_retries)
