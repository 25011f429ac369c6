"""Over random scripts of faults, we finish whatever stock dsh finishes, at a bounded cost."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_hooks import RetryPolicy
from dsh_hooks.signals import Migrated, Remedied
from dsh_hooks.testing import Answer, Cut, Empty, Garbled, Reset, Status, file_task
from dsh_hooks.testing.rig import MemoryRig
from support import ALL, steps

STEPS = 3
STOCK = RetryPolicy()
# Each with whether stock dsh retries it: by dsh's own code, and if it states no long wait.
FAULTS = [
    (Status(429), True),
    (Status(503), True),
    (Reset(), True),
    (Empty(), True),
    (Status(429, "You exceeded your current quota. Insufficient balance."), True),
    (Status(429, "Daily limit reached, try again in 7m12s"), True),
    (Status(429, "tokens per min (TPM): Limit 900, Requested 5100"), True),
    (Status(500, "Context size has been exceeded."), True),
    (Status(500, "model big not found"), True),
    (Status(502, headers={"x-should-retry": "false"}), True),
    (Status(429, headers={"retry-after": "3"}), True),
    (Status(429, headers={"retry-after": "4000"}), False),
    (Status(400), False),
    (Status(401), False),
    (Status(402, "Insufficient Balance"), False),
    (Cut(), False),
]
RETRIED = [pair for pair in FAULTS if pair[1]]
BILLED = [Cut(), Garbled(), Empty(), Answer(reasoning="Hm."), Answer(stop="refusal")]


def runs_of(faults):
    """Failures come in runs of one kind more often than mixed."""
    run = st.tuples(st.sampled_from(faults), st.integers(1, 5)).map(
        lambda pair: [pair[0]] * pair[1]
    )
    return st.lists(run, max_size=3).map(lambda runs: [each for run in runs for each in run])


@contextmanager
def started():
    with tempfile.TemporaryDirectory() as home:
        rig = MemoryRig(Path(home))
        try:
            yield rig.start(*ALL)
        finally:
            rig.close()


def stock_finishes(script):
    return all(len(step) <= STOCK.max_retries and all(ok for _, ok in step) for step in script)


@settings(max_examples=50)
@given(st.lists(runs_of(RETRIED).map(lambda run: run[:5]) | runs_of(FAULTS), max_size=STEPS + 1))
def test_what_stock_dsh_finishes_we_finish_with_the_history_intact(script):
    with started() as rig:
        for step in script:
            rig.provider.script(*(fault for fault, _ in step), None)
        session = rig.send(file_task("a", STEPS))
        result = rig.finish(session)
        assert not result.finished or rig.provider.written == steps("a", STEPS)
        if stock_finishes(script):
            assert (result.finished, result.session_id) == (True, session)
            assert not rig.signals(Migrated) + rig.signals(Remedied)


@settings(max_examples=25)
@given(
    st.lists(
        st.sampled_from(BILLED + [fault for fault, _ in FAULTS[:3]]), min_size=1, max_size=6
    ).filter(lambda faults: any(fault in BILLED for fault in faults)),
    st.booleans(),
)
def test_a_step_that_can_never_pass_stops_at_a_bounded_cost(faults, hits_experiments):
    with started() as rig:
        calls = rig.provider.calls

        def rule(call):
            if len(calls) > 1 and (call.working or (hits_experiments and call.tokens > 1000)):
                return faults[sum(each.tokens > 1000 for each in calls) % len(faults)]
            return None

        rig.provider.rule = rule
        assert not rig.run(file_task("a", STEPS)).finished
        billed = [
            c for c in calls[1:] if c.tokens > 1000 and (c.fault is None or c.fault in BILLED)
        ]
        assert len(billed) <= 20 + 1
