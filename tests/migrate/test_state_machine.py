"""Whatever failures, messages, stops and settings arrive, the invariants of migration hold."""

import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from dsh_hooks import RetryPolicy
from dsh_hooks.signals import GaveUp
from dsh_hooks.testing import Cut, SizeLimit, Status, file_task
from dsh_hooks.testing.rig import MemoryRig
from support import ALL

FAULTS = [Status(429), Status(503), Cut(), Status(402, "Insufficient Balance")]
FAULTS += [Status(429, "Limit 9000, Requested 9900"), Status(400, "prompt is too long")]
SESSIONS = st.integers(0, 50)


class Migrations(RuleBasedStateMachine):
    @initialize(awaited=st.booleans(), reconnect=st.booleans(), explain=st.booleans())
    def start(self, awaited, reconnect, explain):
        self.folder = tempfile.TemporaryDirectory()
        self.rig = rig = MemoryRig(Path(self.folder.name))
        rig.start(*ALL[: 2 + reconnect], awaited=awaited, policy=RetryPolicy(max_retries=1))
        rig.provider.limit = SizeLimit(9000, explain=explain)
        rig.provider.latency = lambda call: 2
        rig.provider.rule = self.on_request
        self.sessions = rig.harness.sessions
        self.said, self.stopped, self.switched_off, self.violations = [], set(), False, []
        for name in "ab":
            self.said.append(file_task(name, 8, 1000))
            rig.send(self.said[-1])

    def on_request(self, call):
        local = self.sessions.get(call.session_id)
        if local is None:
            return
        if call.session_id in self.stopped:
            self.violations.append("a request followed the user's stop")
        if local.successor and local.successor.running:
            self.violations.append("old and new ran at once")

    def pick(self, number):
        return list(self.sessions)[number % len(self.sessions)]

    @rule(seconds=st.sampled_from([0.001, 0.5, 2, 3, 9, 40, 130]))
    def time_passes(self, seconds):
        self.rig.advance(seconds)

    @rule(fault=st.sampled_from(FAULTS), times=st.integers(1, 8))
    def provider_fails(self, fault, times):
        self.rig.provider.script(*[fault] * times)

    @rule(number=SESSIONS)
    def user_writes(self, number):
        self.said.append(f"Message <{len(self.said)}>.")
        self.stopped.discard(self.pick(number))
        self.rig.send(self.said[-1], self.pick(number))

    @rule(number=SESSIONS)
    def user_stops(self, number):
        session = self.pick(number)
        self.rig.wait(self.rig.harness.cancel(session))
        self.stopped.add(session)
        self.successor_at_stop = (session, self.sessions[session].successor)

    @rule(
        change=st.sampled_from(
            [{"quickOn": False}, {"quickOn": True}, {"llmSummary": False}, {"migrateThreshold": 2}]
            + [{"handoffMode": mode} for mode in ("in-place", "new-session")]
        )
    )
    def settings_change(self, change):
        self.switched_off |= change.get("quickOn") is False
        self.rig.host.settings.save("migrate-on-429", change)

    @invariant()
    def requests_respect_stops_and_successors(self):
        assert self.violations == []

    @invariant()
    def no_migration_follows_a_stop(self):
        session, successor = getattr(self, "successor_at_stop", (None, None))
        if session in self.stopped:
            assert self.sessions[session].successor is successor

    @invariant()
    def one_migration_at_a_time(self):
        assert sum(local.suspended for local in self.sessions.values()) <= 1

    def teardown(self):
        if not hasattr(self, "rig"):
            return
        try:
            self.rig.provider.limit = SizeLimit(10**9)
            self.rig.advance(7200)
            self.no_session_is_stranded()
            self.requests_respect_stops_and_successors()
        finally:
            self.rig.close()
            self.folder.cleanup()

    def no_session_is_stranded(self):
        gave_up = {event.session_id for event in self.rig.signals(GaveUp)}
        for name, local in self.sessions.items():
            assert not local.running
            assert not local.suspended
            excused = name in self.stopped | gave_up or local.successor or self.switched_off
            assert excused or (local.last_end.kind == "completed" and not local.queue)
        kept = "\n".join(
            each.text for local in self.sessions.values() for each in local.entries + local.queue
        )
        assert [text for text in self.said if text not in kept] == []
        assert not self.rig.host.activity.waits


TestMigrations = Migrations.TestCase
TestMigrations.settings = settings(max_examples=60, stateful_step_count=30)
