"""When to continue, when to migrate, and when to stop."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from dsh_hooks import (
    Action,
    Context,
    Decision,
    Failure,
    HarnessError,
    Message,
    Postpone,
    Request,
    RequestFailed,
    Rest,
    Retry,
    Session,
    Stop,
    backoff,
    printable,
    redact,
)
from dsh_hooks.signals import GaveUp, Resumed, Waiting
from dsh_migrate_on_429 import _sizing as sizing
from dsh_migrate_on_429._digest import Digest
from dsh_migrate_on_429._migration import MigrationFailed, Migrator, Plan
from dsh_migrate_on_429._records import Record, Records
from dsh_migrate_on_429._settings import MigrateSettings
from dsh_migrate_on_429._watch import RouteWatch, Watch, Watches

OVERFLOW = "CONTEXT_WINDOW_EXCEEDED"
BARREN_GENERATIONS = 3
FIRST_CONTINUE_DELAY = 2
LONGEST_CONTINUE_DELAY = 60
PROBE_TIMEOUT = 60
PROBE_ROUNDS = 2
MOST_DOUBT = 3
PROBE_TOKENS = (1, 2048)
"""The second is for models that refuse so short an answer."""


def describe(failure: Failure) -> str:
    if failure.limit and failure.requested and failure.requested > failure.limit:
        return f"the request needs {failure.requested} tokens and the limit is {failure.limit}"
    return f"{failure.code}: {printable(failure.message, 200)}"


class Recovery:
    def __init__(self, context: Context[MigrateSettings]) -> None:
        self.records = Records(context.home)
        self.watches = Watches(self.records)
        self.routes: defaultdict[str, RouteWatch] = defaultdict(RouteWatch)
        self.migrator = Migrator(context, self.records, self.watches)
        self._context = context

    # While a request is failing.

    async def too_large(
        self, request: Request, failure: Failure, rest: Rest[Decision]
    ) -> Decision | None:
        """The failure proves that this request can never fit."""
        watch = self.watches[request.session.id]
        if self._lower(watch, sizing.lower_max_tokens(request, failure, sizing.USEFUL_OUTPUT)):
            return Retry()
        if failure.code == OVERFLOW:
            # Compaction keeps more than a handoff does. The policy's retry is a blind resend.
            decision = await rest()
            if isinstance(decision, Stop) or (decision and decision.by != "provider-policy"):
                return decision
        cause = describe(failure)
        if watch.migrating:
            return None
        if not watch.armed:
            why = f"its task moved to {watch.successor}" if watch.successor else "a handoff failed"
            return Stop(f"{cause}. This session is not handed off again, because {why}")
        digest = await self.migrator.digest(request.session.id)
        if not digest.answered:
            if self._lower(
                watch, sizing.lower_max_tokens(request, failure, sizing.SMALLEST_OUTPUT)
            ):
                return Retry()
            return Stop(f"even a fresh session is too large for {request.route}: {cause}")
        return await self._migrate_failing(request, failure, digest, urgent=True)

    async def stuck(self, request: Request, failure: Failure, since: float) -> Decision | None:
        """The failures are many and give no reason: find out whether size is the cause."""
        watch, route = self.watches[request.session.id], self.routes[request.route]
        if watch.nothing_to_shed or not await self._size_may_matter(request, failure, since):
            return None
        # The real request fails again between the probes, so the trouble has not just ended.
        watch.probes_passed += 1
        if watch.probes_passed < PROBE_ROUNDS * (1 + route.doubt):
            return Retry(failure.retry_after or 1)
        digest = await self.migrator.digest(request.session.id)
        if digest.answered:
            return await self._migrate_failing(request, failure, digest, urgent=False)
        watch.nothing_to_shed = True
        if (request.max_tokens or 0) > sizing.AMPLE_OUTPUT:
            self._lower(watch, sizing.AMPLE_OUTPUT)
            return Retry(failure.retry_after or 1)
        return None

    async def before_caller_fails(
        self, request: Request, failure: Failure, rest: Rest[Decision]
    ) -> Decision | None:
        """For an awaited session, do within the turn what a continue would do after it."""
        if decision := await rest():
            return decision
        watch = self.watches[request.session.id]
        verdict = await self._judge_turn(watch, request, failure)
        if isinstance(verdict, Digest):
            verdict = await self._migrate_failing(request, failure, verdict, urgent=False)
        if verdict is not None:
            return verdict
        async with self._context.host.permit(_action("continue", request)) as objection:
            delay = max(self._continue_delay(watch, failure), objection.delay if objection else 0)
        return Retry(delay)

    async def _migrate_failing(
        self, request: Request, failure: Failure, digest: Digest, *, urgent: bool
    ) -> Decision | None:
        if digest.barren >= BARREN_GENERATIONS:
            return _barren(failure)
        watch = self.watches[request.session.id]
        if not watch.armed or not self._context.settings.active:
            return None
        plan = self._plan(watch, request, failure, digest)
        migration = self.start(_action("migrate", request, urgent), plan, patient=urgent)
        # Moving to a new session cancels this very turn, and must outlive it.
        await asyncio.wait([migration])
        outcome = None if migration.cancelled() else migration.result()
        if isinstance(outcome, Postpone):
            watch.drop_pending()
            watch.pending = self._context.spawn(partial(self._remind, request.session, outcome))
            return None
        return outcome

    async def _remind(self, session: Session, postponed: Postpone) -> None:
        await self._context.clock.sleep(postponed.delay)
        self._context.host.wake(session.id)

    # After a turn has failed.

    async def after_failed_turn(self, request: Request, failure: Failure) -> None:
        session_id = request.session.id
        watch = self.watches[session_id]
        verdict = await self._judge_turn(watch, request, failure)
        if isinstance(verdict, Digest) and verdict.barren >= BARREN_GENERATIONS:
            verdict = _barren(failure)
        if isinstance(verdict, Stop):
            await self._give_up(session_id, verdict.reason)
            return
        if isinstance(verdict, Digest) and watch.armed and self._context.settings.active:
            plan = self._plan(watch, request, failure, None)
            migration = self.start(_action("migrate", request), plan, patient=False)
            await asyncio.wait([migration])
            if migration.cancelled() or not isinstance(migration.result(), Postpone):
                return
        pause = Postpone(self._continue_delay(watch, failure), printable(failure.message, 200))
        while True:
            await self._sleep_visibly(session_id, pause, failure.code)
            if not watch.armed or not self._context.settings.active:
                return
            async with self._context.host.permit(_action("continue", request)) as objection:
                if objection is None:
                    watch.pending = None
                    message = Message(self._context.settings.continue_text)
                    await self._context.harness.send(session_id, message)
                    return
            pause = objection

    async def _judge_turn(
        self, watch: Watch, request: Request, failure: Failure
    ) -> Digest | Decision | None:
        """A digest means migrate, and `None` means try again."""
        watch.turn_streak += 1
        if failure.code == "QUOTA" and failure.retry_after:
            hint = "turn on reconnect's retryQuota to wait for it"
            return Stop(f"{describe(failure)} (it resets in {failure.retry_after:.0f} s; {hint})")
        if watch.turn_streak < self._context.settings.migrate_threshold:
            return None
        if await self._size_may_matter(request, failure, watch.row_began):
            digest = await self.migrator.digest(request.session.id)
            if digest.answered:
                return digest
        if failure.code == "RATE_LIMIT":
            return None
        return Stop(f"{describe(failure)} (neither waiting nor a smaller session can help)")

    def _continue_delay(self, watch: Watch, failure: Failure) -> float:
        own = backoff(watch.turn_streak - 1, FIRST_CONTINUE_DELAY, LONGEST_CONTINUE_DELAY)
        return max(own, failure.retry_after or 0)

    # Evidence.

    async def _size_may_matter(self, request: Request, failure: Failure, since: float) -> bool:
        watch, route = self.watches[request.session.id], self.routes[request.route]
        # A limit can fall, so an old success proves nothing.
        since = max(since, self._context.clock.now() - self._context.settings.window_ms / 1000)
        fits = failure.limit and failure.requested and failure.requested <= failure.limit
        if fits or failure.unit in ("requests", "concurrent") or route.took(request.tokens, since):
            return False
        if await self._probe(request.session.id):
            return True
        watch.probes_passed = 0
        route.doubt = min(route.doubt + 1, MOST_DOUBT)
        return False

    async def _probe(self, session_id: str) -> bool:
        for max_tokens in PROBE_TOKENS:
            try:
                async with self._context.clock.timeout(PROBE_TIMEOUT):
                    await self._context.harness.complete(session_id, "Say ok.", max_tokens, "probe")
            except RequestFailed as error:
                if error.failure.code == "INVALID_REQUEST":
                    continue
                return error.failure.code == "EMPTY_RESPONSE"
            except (HarnessError, TimeoutError):
                return False
            return True
        return False

    def _lower(self, watch: Watch, max_tokens: int | None) -> bool:
        if max_tokens is None or (watch.max_tokens or max_tokens + 1) <= max_tokens:
            return False
        watch.max_tokens = max_tokens
        self._context.log.info("lowering max_tokens to %d, so that the request fits", max_tokens)
        return True

    # Running a migration.

    def _plan(
        self, watch: Watch, request: Request, failure: Failure, digest: Digest | None
    ) -> Plan:
        ceiling = self._context.settings.handoff_budget_bytes
        budget = sizing.budget(ceiling, request, failure, watch.accepted_history)
        return Plan(request.session.id, describe(failure), budget, digest)

    def start(
        self, action: Action, plan: Plan, *, patient: bool, on_permit: Callable[[], object] = tuple
    ) -> "asyncio.Task[Decision | Postpone | None]":
        """Migrate in the background. If it is put off, a `patient` one waits its turn."""
        watch = self.watches[plan.session_id]
        watch.migrating = True

        async def migrate() -> Decision | Postpone | None:
            while True:
                try:
                    async with self._context.host.permit(action) as objection:
                        if objection is None:
                            on_permit()
                            return await self._carry_out(watch, plan)
                except (MigrationFailed, HarnessError) as error:
                    watch.failed = True
                    reason = f"{plan.reason}, and the handoff failed: {error}"
                    await self._give_up(plan.session_id, reason)
                    return Stop(reason)
                if not patient:
                    self._context.log.info(
                        "%s: not migrated: %s", plan.session_id, objection.reason
                    )
                    return objection
                await self._sleep_visibly(plan.session_id, objection, None)

        def finished(_: object) -> None:
            watch.migrating, watch.migration = False, None

        task = watch.migration = self._context.spawn(migrate, session_id=plan.session_id)
        task.add_done_callback(finished)
        return task

    async def _carry_out(self, watch: Watch, plan: Plan) -> Retry | None:
        outcome = await self.migrator.run(plan)
        watch.clear()
        watch.max_tokens, watch.user_wrote = None, False
        return Retry() if outcome == "in place" else None

    async def resume(self, record: Record) -> None:
        """Finish, or roll back, a migration that a dead host began."""
        try:
            if not await self.migrator.resume(record):
                return
            state = await self._context.harness.inspect(record.session_id)
        except (HarnessError, OSError) as error:
            self._context.log.warning("%s stays half migrated: %s", record.session_id, error)
            return
        action = Action(
            "migrate", state.session, state.config.provider if state.config else "", True
        )
        if not self.watches[record.session_id].migrating:
            self.start(action, Plan(record.session_id, record.reason, record.budget), patient=True)

    async def _sleep_visibly(self, session_id: str, pause: Postpone, code: str | None) -> None:
        context = self._context
        until = context.clock.now() + pause.delay
        context.emit(
            Waiting(
                session_id, "continue" if code else "hold", context.name, pause.reason, until, code
            )
        )
        try:
            await context.clock.sleep(max(pause.delay, 0.05))
        finally:
            context.emit(Resumed(session_id))

    async def _give_up(self, session_id: str, reason: str) -> None:
        self._context.log.warning("%s: %s", session_id, reason)
        self._context.emit(GaveUp(session_id, redact(reason)))
        try:
            await self._context.harness.note(session_id, f"Stopped: {reason}")
        except HarnessError:
            return


def _action(kind: str, request: Request, urgent: bool = False) -> Action:
    return Action(kind, request.session, request.provider, urgent)  # type: ignore[arg-type]


def _barren(failure: Failure) -> Stop:
    stalled = f"{BARREN_GENERATIONS} sessions in a row made no new tool call"
    return Stop(f"{describe(failure)}; another handoff would not help, since {stalled}")
