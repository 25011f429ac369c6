"""When to continue, when to migrate, and when to stop."""

import asyncio
from functools import partial
from typing import Literal

from dsh_hooks import (
    Action,
    Context,
    Decision,
    Failure,
    Message,
    Postpone,
    Request,
    Rest,
    Retry,
    Stop,
    backoff,
    printable,
)
from dsh_migrate_on_429 import sizing
from dsh_migrate_on_429.evidence import Evidence
from dsh_migrate_on_429.handoff.digest import Digest
from dsh_migrate_on_429.handoff.migration import Plan
from dsh_migrate_on_429.runner import Outcome, Runner
from dsh_migrate_on_429.settings import MigrateSettings

OVERFLOW = "CONTEXT_WINDOW_EXCEEDED"
BARREN_GENERATIONS = 3
FIRST_CONTINUE_DELAY = 2
LONGEST_CONTINUE_DELAY = 60
LONGEST_QUOTA_WAIT = 300


class Recovery:
    """The way on from one failed request."""

    def __init__(
        self,
        context: Context[MigrateSettings],
        runner: Runner,
        evidence: Evidence,
        request: Request,
        failure: Failure,
    ) -> None:
        self._context = context
        self._runner = runner
        self._evidence = evidence
        self._request = request
        self._failure = failure
        self._id = request.session.id
        self._watch = runner.watches[self._id]

    @property
    def _cause(self) -> str:
        failure = self._failure
        if failure.limit and failure.requested and failure.requested > failure.limit:
            return f"the request needs {failure.requested} tokens and the limit is {failure.limit}"
        return f"{failure.code}: {printable(failure.message, 200)}"

    @property
    def _may_act(self) -> bool:
        return self._watch.armed and self._context.settings.active

    async def too_large(self, rest: Rest[Decision]) -> Decision | None:
        """The failure proves that this request can never fit."""
        request, failure, watch = self._request, self._failure, self._watch
        if failure.code == OVERFLOW:
            if self._lower(sizing.lower_max_tokens(request, failure, sizing.AMPLE_OUTPUT)):
                return Retry()
            # Compaction keeps more than a handoff does. The policy's retry is a blind resend.
            decision = await rest()
            if isinstance(decision, Stop) or (decision and decision.by != "provider-policy"):
                return decision
        if self._lower(sizing.lower_max_tokens(request, failure, sizing.USEFUL_OUTPUT)):
            return Retry()
        if watch.successor or watch.failed:
            why = f"its task moved to {watch.successor}" if watch.successor else "a handoff failed"
            return Stop(f"{self._cause}. This session is not handed off again, because {why}")
        digest = await self._runner.migrator.digest(self._id)
        if digest.answered:
            return await self._migrate_in_turn(digest, urgent=True)
        if self._lower(sizing.lower_max_tokens(request, failure, sizing.SMALLEST_OUTPUT)):
            return Retry()
        return Stop(f"even a fresh session is too large for {request.route}: {self._cause}")

    async def unexplained(self, rest: Rest[Decision]) -> Decision | None:
        """The failure may be a throttle, or may be the session's size."""
        since = self._watch.stuck_since(self._context.settings, self._context.clock.now())
        decision = None if since is None else await self._stuck(since)
        if decision is None and self._request.session.awaited:
            return await rest() or await self._spare_the_caller()
        return decision

    async def _stuck(self, since: float) -> Decision | None:
        request, watch = self._request, self._watch
        if watch.nothing_to_shed:
            return None
        if not await self._evidence.size_may_matter(request, self._failure, since):
            watch.probes_passed = 0
            return None
        # The real request fails again between the probes, so the trouble has not just ended.
        watch.probes_passed += 1
        soon = Retry(self._failure.retry_after or 1)
        if watch.probes_passed < self._evidence.rounds_needed(request):
            return soon
        digest = await self._runner.migrator.digest(self._id)
        if digest.answered:
            return await self._migrate_in_turn(digest, urgent=False)
        # All that is left to shrink is the output reservation, which the limit may count.
        for max_tokens in (sizing.AMPLE_OUTPUT, sizing.USEFUL_OUTPUT):
            if (request.max_tokens or 0) > max_tokens and self._lower(max_tokens):
                return soon
        watch.nothing_to_shed = True
        return None

    async def _spare_the_caller(self) -> Decision | None:
        """Do within the turn what a continue would do after it, since its end fails the caller."""
        verdict = await self._judge_turn()
        decision = await self._migrate_in_turn(verdict) if isinstance(verdict, Digest) else verdict
        if decision is not None:
            return decision
        async with self._context.host.permit(self._action("continue")) as objection:
            return Retry(max(self._continue_delay(), objection.delay if objection else 0))

    async def after_failed_turn(self) -> None:
        verdict = await self._judge_turn()
        outcome: Outcome = Postpone(0, "below the threshold")
        if isinstance(verdict, Digest):
            verdict = self._end_of_chain(verdict)
            if verdict is None and self._may_act:
                outcome = await self._migrate(None, urgent=False)
        if isinstance(verdict, Stop):
            await self._runner.give_up(self._id, verdict.reason)
        elif isinstance(outcome, Postpone):
            await self._continue()

    async def _continue(self) -> None:
        pause = Postpone(self._continue_delay(), printable(self._failure.message, 200))
        while True:
            await self._runner.pause(self._id, pause, self._failure.code)
            async with self._context.host.permit(self._action("continue")) as objection:
                if not self._may_act:
                    return
                if objection is None:
                    self._watch.pending = None
                    message = Message(self._context.settings.continue_text)
                    await self._context.harness.send(self._id, message)
                    return
            pause = objection

    async def _judge_turn(self) -> Digest | Stop | None:
        """A digest means migrate, and `None` means try again."""
        failure, watch = self._failure, self._watch
        watch.turn_streak += 1
        if failure.code == "QUOTA" and (failure.retry_after or 0) > LONGEST_QUOTA_WAIT:
            hint = "turn on reconnect's retryQuota to wait for that"
            return Stop(f"{self._cause} (it resets in {failure.retry_after:.0f} s; {hint})")
        if watch.turn_streak < self._context.settings.migrate_threshold:
            return None
        if await self._evidence.size_may_matter(self._request, failure, watch.row_began):
            digest = await self._runner.migrator.digest(self._id)
            if digest.answered:
                return digest
        if failure.code == "RATE_LIMIT":
            return None
        return Stop(f"{self._cause} (neither a resend nor a smaller session can help)")

    def _continue_delay(self) -> float:
        own = backoff(self._watch.turn_streak - 1, FIRST_CONTINUE_DELAY, LONGEST_CONTINUE_DELAY)
        return max(own, self._failure.retry_after or 0)

    def _lower(self, max_tokens: int | None) -> bool:
        if max_tokens is None or (self._watch.max_tokens or max_tokens + 1) <= max_tokens:
            return False
        self._watch.max_tokens = max_tokens
        self._context.log.info("%s: max_tokens lowered to %d, to fit", self._id, max_tokens)
        return True

    def _end_of_chain(self, digest: Digest) -> Stop | None:
        if digest.barren < BARREN_GENERATIONS:
            return None
        stalled = f"{BARREN_GENERATIONS} sessions in a row made no new tool call"
        return Stop(f"{self._cause}; another handoff would not help, since {stalled}")

    async def _migrate_in_turn(self, digest: Digest, *, urgent: bool = False) -> Decision | None:
        if not self._may_act:
            return None
        if stop := self._end_of_chain(digest):
            return stop
        self._watch.deciding = True
        try:
            outcome = await self._migrate(digest, urgent=urgent)
        finally:
            self._watch.deciding = False
        if not isinstance(outcome, Postpone):
            return outcome
        self._watch.drop_pending()
        self._watch.pending = self._context.spawn(partial(self._wake_after, outcome.delay))
        return None

    async def _migrate(self, digest: Digest | None, *, urgent: bool) -> Outcome:
        ceiling = self._context.settings.handoff_budget_bytes
        budget = sizing.budget(ceiling, self._request, self._failure, self._watch.accepted_history)
        plan = Plan(self._id, self._cause, budget, digest)
        migration = self._runner.start(self._action("migrate", urgent), plan, patient=urgent)
        # Not awaited directly: moving to a new session cancels this very turn, and outlives it.
        await asyncio.wait([migration])
        return None if migration.cancelled() else migration.result()

    async def _wake_after(self, delay: float) -> None:
        await self._context.clock.sleep(delay)
        self._context.host.wake(self._id)

    def _action(self, kind: Literal["continue", "migrate"], urgent: bool = False) -> Action:
        return Action(kind, self._request.session, self._request.provider, urgent)
