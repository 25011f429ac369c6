"""The provider's own retry policy, as dsh's `llm-retry` would apply it."""

from collections.abc import Mapping

from dsh_hooks import Context, Decision, Defer, Failure, Rest, Retry, RetryPolicy, backoff, hookimpl

priority = -50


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
    stated = failure.retry_after

    def delay() -> float:
        if stated is not None and stated <= cap:
            return stated
        jitter = context.random.uniform(1 - policy.jitter_ratio, 1 + policy.jitter_ratio)
        return min(backoff(previous, policy.initial_delay_ms / 1000, cap) * jitter, cap)

    async def downstream_first(rest: Rest[Decision]) -> Decision:
        return await rest() or Retry(delay(), by=context.name)

    if policy.mode == "always":
        return Defer(downstream_first, "retry, unless a later plugin decides otherwise")
    spent = previous >= policy.max_retries
    if spent or failure.code not in policy.retryable_codes or (stated or 0) > cap:
        return None
    return Retry(delay(), max_retries=policy.max_retries, by=context.name)
