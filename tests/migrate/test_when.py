import itertools
import random

import pytest

from dsh_hooks import RetryPolicy, Stop, hookimpl
from dsh_hooks.signals import GaveUp, Waiting
from dsh_hooks.testing import Answer, SizeLimit, Status, ToolCall, file_task
from support import steps

TASK = file_task("a", 6, 1000)
BUSY = Status(429, "Too many requests")
BROKE = Status(402, "Insufficient Balance")
OVERFLOW = Status(400, "This model's maximum context length is exceeded.")


def automatic(rig, session):
    return [entry.text for entry in rig.history(session) if entry.kind == "automatic"]


def refusals(rig):
    return [call for call in rig.provider.calls if call.fault and call.working]


def test_failed_turns_are_continued_and_at_the_threshold_migrated(rig, start, migrations):
    start(continueMessage="go on").provider.limit = SizeLimit(9000, explain=False)
    first = rig.send(TASK)
    assert rig.finish(first).finished
    assert automatic(rig, first) == ["go on", "go on"]
    assert [each.session_id for each in migrations()] == [first]
    assert rig.provider.written == steps("a", 6)


def test_another_kind_of_turn_end_clears_the_streak(rig, start, migrations):
    start().provider.script(None, BUSY, BUSY, None, BUSY, BUSY)
    session = rig.run(file_task("a", 1)).session_id
    assert rig.finish(rig.send("More.", session)).finished
    assert not migrations()


def test_the_users_message_clears_the_streak_and_drops_the_continue(rig, start, migrations):
    start().provider.script(None, BUSY, BUSY, BUSY, BUSY)
    session = rig.send(TASK)
    rig.until(lambda: len(rig.signals(Waiting)) == 2)
    rig.send("continue", session)
    assert rig.finish(session).finished
    assert len(automatic(rig, session)) == 3
    assert not migrations()


def test_no_continue_follows_a_stop(rig, start):
    class Stopper:
        @hookimpl
        def agent_request_error(self):
            return Stop("enough")

    start(Stopper).provider.script(BUSY)
    assert not rig.run().finished
    assert len(rig.provider.calls) == 1


def test_an_awaited_session_recovers_before_its_turn_ends(rig, start, migrations):
    start(awaited=True).provider.limit = SizeLimit(9000, explain=False)
    result = rig.run(TASK)
    assert (result.finished, result.end.turn) == (True, 1)
    assert len(refusals(rig)) == 3
    assert len(migrations()) == 1


def test_many_failures_within_the_window_migrate_though_others_come_between(rig, start, migrations):
    start("reconnect", windowMs=600_000).provider.limit = SizeLimit(9000, explain=False)
    turns = itertools.cycle([None, None, None, Status(503)])
    rig.provider.rule = lambda call: next(turns) if call.tokens > 9000 else None
    assert rig.run(TASK).finished
    assert len(migrations()) == 1


def test_an_unbroken_row_counts_beyond_the_window(rig, start, migrations):
    start("reconnect", windowMs=30_000)
    slow = Status(429, "Too many requests", {"retry-after": "50"})
    rig.provider.rule = lambda call: slow if call.tokens > 9000 else None
    assert rig.run(TASK).finished
    assert (len(migrations()), len(refusals(rig))) == (1, 6)


def test_a_success_clears_the_count(rig, start, migrations):
    start("reconnect").provider.script(*[*[BUSY] * 5, None] * 6)
    assert rig.run(TASK).finished
    assert not migrations()


def test_proof_of_oversize_is_believed_once_stock_dsh_would_have_given_up(rig, start, migrations):
    start("reconnect", policy=RetryPolicy()).provider.limit = SizeLimit(9000)
    assert rig.run(TASK).finished
    assert (len(refusals(rig)), len(migrations())) == (6, 1)
    assert "the limit is 9000" in migrations()[0].reason


@pytest.mark.parametrize("mode", ["normal", "always"])
@pytest.mark.harness
def test_an_overflow_that_compaction_does_not_mend_migrates(rig, start, migrations, mode):
    start("reconnect", policy=RetryPolicy(mode))
    rig.provider.rule = lambda call: (
        OVERFLOW if call.tokens > rig.provider.calls[0].tokens + 3500 else None
    )
    assert rig.run(TASK).finished
    assert len(migrations()) == 1
    assert rig.provider.written == steps("a", 6)


@pytest.mark.harness("dsh")
def test_an_overflow_that_compaction_mends_does_not_migrate(rig, start, migrations):
    start().provider.script(None, None, None, OVERFLOW)
    assert rig.run(TASK).finished
    assert not migrations()


@pytest.mark.harness("dsh")
def test_the_reservation_that_the_relay_route_fills_in_is_lowered_too(rig, start, migrations):
    rig.relay = True
    start().provider.limit = SizeLimit(30_000, counts_max_tokens=True)
    assert rig.run(file_task("a", 2)).finished
    assert (len(refusals(rig)), migrations()) == (4, [])


@pytest.mark.harness("dsh")
def test_a_lowered_max_tokens_goes_back_up_once_the_history_is_compacted(rig, start):
    def window(call):
        grown = call.tokens - rig.provider.calls[0].tokens
        asked = call.tokens + call.max_tokens
        if call.working and grown > 4500:
            return overflow(call.tokens - 100, call.tokens)
        return overflow(asked - 100, asked) if grown > 1500 and call.max_tokens == 256_000 else None

    def overflow(limit, requested):
        return Status(400, f"The maximum context length is {limit}. You requested {requested}")

    start("reconnect").provider.rule = window
    assert rig.run(TASK).finished
    reserved = [call.max_tokens for call in rig.provider.calls if call.working]
    assert min(reserved) < reserved[0] == max(reserved[reserved.index(min(reserved)) :])


def test_an_unexplained_refusal_of_a_fresh_session_tries_smaller_reservations(rig, start):
    start("reconnect").provider.limit = SizeLimit(20_000, explain=False, counts_max_tokens=True)
    assert rig.run().finished
    assert rig.provider.calls[-1].max_tokens == 8192


@pytest.mark.harness
def test_max_tokens_is_lowered_where_that_is_enough(rig, start, migrations):
    start().provider.limit = SizeLimit(60_000, counts_max_tokens=True)
    assert rig.run(TASK).finished
    assert (len(refusals(rig)), migrations()) == (4, [])
    assert 8192 <= rig.provider.calls[-1].max_tokens < 40_000


def test_a_session_with_no_room_left_for_answers_migrates(rig, start, migrations):
    start().provider.limit = SizeLimit(20_000, counts_max_tokens=True)
    assert rig.run(file_task("a", 10, 1000)).finished
    assert len(migrations()) == 1
    assert rig.provider.written == steps("a", 10)


@pytest.mark.harness
def test_a_limit_below_a_fresh_session_stops_soon_and_is_named(rig, start, migrations):
    start("reconnect").provider.limit = SizeLimit(1000)
    assert not rig.run(TASK).finished
    assert (len(rig.provider.calls), migrations()) == (4, [])
    assert "the limit is 1000" in rig.signals(GaveUp)[0].reason


def test_a_relay_that_refuses_everything_is_waited_out(rig, start, migrations):
    start("reconnect")
    until = rig.clock.now() + 6 * 3600
    rig.provider.rule = lambda call: (
        BUSY if call.at < until and len(rig.provider.calls) > 2 else None
    )
    assert rig.run(TASK).finished
    assert not migrations()


@pytest.mark.parametrize("seed", range(4))
def test_a_relay_that_refuses_at_random_costs_no_context(rig, start, migrations, seed):
    chance = random.Random(seed)
    start("reconnect").provider.rule = lambda call: BUSY if chance.random() < 0.85 else None
    assert rig.run(file_task("a", 30)).finished
    assert not migrations()


def test_an_empty_balance_stops_and_is_named(rig, start, migrations):
    start("reconnect").provider.rule = lambda call: BROKE if len(rig.provider.calls) > 2 else None
    assert not rig.run(TASK).finished
    assert not migrations()
    assert "Insufficient Balance" in rig.signals(GaveUp)[-1].reason
    assert len(refusals(rig)) == 4


def test_a_per_minute_throttle_costs_no_context(rig, start, migrations):
    start("reconnect", policy=RetryPolicy(max_retries=100, max_delay_ms=1000))
    until = rig.clock.now() + 59
    rig.provider.rule = lambda call: BUSY if call.tokens > 7000 and call.at < until else None
    assert rig.run(TASK).finished
    assert not migrations()


def test_a_larger_request_that_gets_through_shows_that_size_is_not_the_cause(
    rig, start, migrations
):
    start("reconnect").provider.latency = lambda call: 10
    until = rig.clock.now() + 300
    unlucky = rig.send(file_task("a", 3))
    rig.advance(15)
    rig.provider.rule = lambda call: (
        BUSY if call.session_id == unlucky and call.at < until else None
    )
    rig.send(file_task("b", 40, 100))
    assert rig.finish(unlucky).finished
    assert not migrations()


def test_a_successor_that_never_gets_through_is_not_migrated_again(rig, start, migrations):
    def shrink(call):
        if migrations():
            rig.provider.limit = SizeLimit(2000)

    start("reconnect").provider.limit = SizeLimit(9000)
    rig.provider.rule = shrink
    assert not rig.run(TASK).finished
    assert len(migrations()) == 1


@pytest.mark.parametrize("awaited", [False, True])
def test_three_generations_with_no_new_tool_call_end_the_chain(rig, start, migrations, awaited):
    again = ToolCall("write", {"file_path": "same.txt", "content": "abc " * 9000})
    start("reconnect", awaited=awaited).provider.model = lambda call: Answer("Again.", (again,))
    rig.provider.limit = SizeLimit(9000)
    assert not rig.run().finished
    assert len(migrations()) == 3
    assert "no new tool call" in rig.signals(GaveUp)[-1].reason


@pytest.mark.parametrize("switch", ["enabled", "quickOn"])
def test_with_either_switch_off_a_request_that_cannot_fit_stops_and_says_why(
    rig, start, migrations, switch
):
    start("reconnect", **{switch: False}).provider.limit = SizeLimit(9000)
    assert not rig.run(TASK).finished
    assert "switched off" in rig.signals(GaveUp)[0].reason
    assert (len(refusals(rig)), migrations()) == (4, [])
