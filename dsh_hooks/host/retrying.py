"""What follows a failed request: asking the plugins, and carrying out what they decide."""

from collections.abc import Awaitable, Callable, Container
from functools import partial
from typing import Any

from attrs import define

from dsh_hooks.host.logs import log
from dsh_hooks.host.steps import Steps
from dsh_hooks.host.waiting import Activity
from dsh_hooks.model.clock import Clock
from dsh_hooks.model.decisions import Decision, Retry, Stop
from dsh_hooks.model.harness import Harness
from dsh_hooks.model.text import printable
from dsh_hooks.model.values import Failure, Request, RetryPolicy
from dsh_hooks.signals import Waiting

HARNESS = "harness"
"""Stands for a plugin's name where the harness's own recoveries have decided."""


@define(kw_only=True)
class Retrying:
    _hook: Callable[[], Any]
    _active: Container[str]
    """The names of the active plugins. A retry ends with the plugin that asked for it."""
    _harness: Harness
    _clock: Clock
    _steps: Steps
    _activity: Activity
    _give_up: Callable[[str, str, str], Awaitable[None]]

    async def decide(
        self, request: Request, failure: Failure, policy: RetryPolicy | None
    ) -> Decision | None:
        """Ask the chain, and after it the harness's own recoveries. Nothing is waited out."""
        hook = self._hook()
        retries, attempts = self._steps.count(request, failure, policy, self._clock.now())
        decision: Decision | None = await hook.agent_request_error(
            failure=failure,
            request=request,
            session=request.session,
            retries=retries,
            policy=policy and hook.retry_policy(policy=policy),
            attempts=attempts,
            otherwise=partial(self._recover, request),
        )
        return decision

    async def _recover(self, request: Request) -> Retry | None:
        return Retry(by=HARNESS) if await self._harness.recover(request) else None

    async def agent_request_error(
        self, request: Request, failure: Failure, policy: RetryPolicy | None
    ) -> bool:
        """Decide, wait, and say whether to resend. Cancel the call when the turn is stopped."""
        step = self._steps.of(request)
        decision = step.stop or await self.decide(request, failure, policy)
        if isinstance(decision, Stop):
            step.stop = decision
            await self._give_up(request.session.id, decision.reason, decision.by)
            return False
        if decision is None or (decision.by == HARNESS and not decision.delay):
            return decision is not None
        return await self._back_off(request, failure, decision)

    async def _back_off(self, request: Request, failure: Failure, retry: Retry) -> bool:
        session_id, cause = request.session.id, printable(failure.message, 200)
        retries = self._steps.of(request).routes[request.route].retries
        retries[retry.by] += 1
        # A wait of minutes is news even if the cause is not.
        if self._activity.log.is_news(session_id, failure.code + " for long" * (retry.delay > 120)):
            log.info(
                "%s: %s on %s, turn %d step %d; retry %d by %s in %.1f s (%s)",
                *(session_id, failure.code, request.provider, request.turn, request.step),
                *(retries[retry.by], retry.by, retry.delay, cause),
            )
        await self._harness.log_retry(request, failure, retry)
        return await self._wait_out(request, failure, retry, sum(retries.values()))

    async def _wait_out(self, request: Request, failure: Failure, retry: Retry, count: int) -> bool:
        session_id, cause = request.session.id, printable(failure.message, 200)
        if retry.by not in self._active and retry.by != HARNESS:
            return False
        until = self._clock.now() + retry.delay
        waiting = Waiting(session_id, "retry", retry.by, cause, until, failure.code, count)
        earliest = failure.retry_after if retry.earliest is None else retry.earliest
        return await self._activity.back_off(waiting, retry.delay, earliest or 0)

    async def compaction_error(self, request: Request, failure: Failure, failed: int) -> bool:
        """Decide, wait, and say whether to resend a request for a summary of the history."""
        retry = await self._hook().compaction_error(request=request, failure=failure, failed=failed)
        return retry is not None and await self._wait_out(request, failure, retry, failed)
