"""What authors rely on: waterfalls, wrappers, holds, names, tasks and hooks of their own."""

import asyncio
import logging
from collections import Counter

import pytest
from attrs import evolve

import dsh_hooks
from dsh_hooks import Hold, Host, Retry, Section, Stop, hookimpl, hookspec
from dsh_hooks.host.logs import log_to_stderr
from dsh_hooks.testing import MemoryHarness, Provider, Status, file_task
from support import ALL, limit_above_first_request


def plugin(name, hook, function, **options):
    return type(name, (), {hook: hookimpl(**options)(function)})


@pytest.mark.harness
def test_a_share_of_a_limit_is_reserved_only_after_the_other_holds(rig):
    order, open_gate = [], asyncio.Event()
    held = plugin("z", "admit_request", lambda self: Hold(open_gate.wait, "paused"), trylast=True)
    reserving = plugin("a", "reserve_request", lambda self: order.append("reserved"), tryfirst=True)
    session = rig.start(held, reserving).send("Say ok.")
    rig.until(lambda: rig.host.activity.waits)
    order.append("opened")
    open_gate.set()
    assert rig.finish(session).finished
    assert order == ["opened", "reserved"]


@pytest.mark.harness
def test_plain_transforms_apply_one_after_another_within_the_wrappers(rig):
    def adding(name):
        class Adds:
            @hookimpl
            def system_prompt_assemble(self, prompt):
                return evolve(prompt, sections=(*prompt.sections, Section(name, f"<{name}>")))

            @hookimpl
            def agent_request(self, config):
                return evolve(config, max_tokens=8000 if name == "a" else config.max_tokens + 1)

        return type(name, (Adds,), {})

    def doubling(self):
        config = yield
        return evolve(config, max_tokens=2 * config.max_tokens)

    rig.start(adding("b"), adding("a"), plugin("w", "agent_request", doubling, wrapper=True)).run()
    [call] = rig.provider.calls
    assert call.max_tokens == 16_002
    assert 0 < call.system.index("<a>") < call.system.index("<b>")


@pytest.mark.harness
@pytest.mark.parametrize("mode", ["normal", "always"])
def test_a_wrapper_sees_and_can_change_every_final_decision(rig, mode):
    seen = []

    def wrapper(self):
        seen.append((yield))
        return evolve(seen[-1], delay=0) if len(seen) < 10 else Stop("ten is enough")

    watching = plugin("watching", "agent_request_error", wrapper, wrapper=True)
    rig.start(watching, *ALL, policy=dsh_hooks.RetryPolicy(mode), awaited=True)
    rig.provider.script(*[Status(429), Status(503)] * 6)
    assert not rig.run().finished
    assert [type(decision) for decision in seen] == [Retry] * 10


@pytest.mark.harness
def test_wrappers_work_on_hooks_that_ask_everyone(rig):
    order = []

    class Wrapping:
        @hookimpl(wrapper=True)
        def admit_request(self):
            answers = yield
            order.append(answers)
            return answers if len(order) > 2 else []

        @hookimpl(wrapper=True)
        def plugin_start(self):
            order.append("starting")
            return (yield)

    session = rig.start(Wrapping, plugin("no", "admit_request", lambda self: Stop("no"))).send(
        "Hi."
    )
    assert rig.finish(session).finished
    assert not rig.finish(rig.send("Again.", session)).finished
    assert order == ["starting", [Stop("no")], [Stop("no")]]


@pytest.mark.harness
@pytest.mark.parametrize(("answer", "changed"), [(None, 3), (True, 3), (False, 1)])
def test_only_a_false_from_may_transform_spares_a_step(rig, answer, changed):
    class Capping:
        @hookimpl
        def agent_request(self, config):
            return evolve(config, max_tokens=777)

        @hookimpl
        def may_transform(self):
            return answer

    rig.start(Capping).run(file_task("a", 2))
    assert [call.max_tokens for call in rig.provider.calls].count(777) == changed


@pytest.mark.parametrize("name", ["classifier", "Provider_Policy", "dsh-hooks"])
def test_a_plugin_cannot_take_the_name_of_a_built_in(caplog, name):
    host = Host(MemoryHarness(Provider()), {name: plugin(name, "turn_end", lambda self: None)})
    assert "give its entry point another name" in caplog.text
    assert (host.chain("classify_failure"), host.chain("turn_end")) == (["classifier"], [])


def test_equal_status_keys_both_survive(rig):
    one = plugin("one", "plugin_status", lambda self: {"count": 1})
    two = plugin("two", "plugin_status", lambda self: {"count": 2})
    assert rig.start(one, two).host.status() == {"count": 1, "two.count": 2}


def test_a_fault_gets_its_traceback_once_and_tracing_shows_each_answer(rig, capsys, monkeypatch):
    monkeypatch.setenv("DSH_HOOKS_TRACE", "1")
    log_to_stderr(logging.WARNING)
    rig.start(plugin("faulty", "request_finished", lambda self: 1 / 0), strict=False)
    rig.provider.script(Status(503))
    rig.run()
    printed = capsys.readouterr().err
    assert printed.count("plugin faulty failed in request_finished") == 2
    assert printed.count("Traceback") == 1
    assert "lambda self: 1 / 0" in printed
    assert "trace: agent_request_error: provider-policy -> Retry(" in printed


def test_a_print_bears_the_name_of_its_plugin_also_from_a_thread(machine):
    source = """
import threading
from dsh_hooks import hookimpl

def shout():
    print("from a thread")

print("at import")
thread = threading.Thread(target=shout)
thread.start()
thread.join()

@hookimpl
def turn_end(): ...
"""
    machine.add_plugin("loud-one", source)
    assert machine.cli("plugins").stderr.splitlines() == [
        f"dsh-hooks: plugin loud-one printed: {line}" for line in ("at import", "from a thread")
    ]


def test_the_package_lists_its_public_names():
    assert set(dir(dsh_hooks)) >= {*dsh_hooks.__all__, "hookspec"}


def test_a_plugin_adds_a_hook_that_others_implement_in_any_order(rig, caplog):
    class Specs:
        @hookspec
        def greet(self, name): ...

    owner = plugin("z-owner", "add_hookspecs", lambda self: Specs)
    polite = plugin("polite", "greet", lambda self, name, context: f"{context.name}: {name}")
    wrong = plugin("a-wrong", "greet", lambda self, nmae: None)
    host = rig.start(polite, wrong, owner, strict=False).host
    assert host.hook.greet(name="you") == ["polite: you"]
    assert list(host.plugins.refused) == ["a-wrong"]
    for disabled in (["z-owner"], []):
        host.settings.save("dsh-hooks", {"disabled": disabled})
        host.refresh()
    assert "z-owner" in host.plugins.active


@pytest.mark.slow
def test_a_plugin_adds_a_subcommand_and_a_check(machine):
    source = """
import click
from dsh_hooks import Finding, hookimpl

@hookimpl
def cli_commands():
    return [click.Command("greet", callback=lambda: click.echo("hello"), help="Say hello.")]

@hookimpl
def doctor_checks():
    return [Finding("FAIL", "the greeting is too loud")]
"""
    machine.add_plugin("greeter", source)
    assert machine.cli("greet").stdout == "hello\n"
    assert "Say hello." in machine.cli("--help").stdout
    doctor = machine.cli("doctor")
    assert (doctor.returncode, "too loud" in doctor.stdout) == (1, True)


@pytest.mark.harness
def test_a_budget_for_a_task_holds_across_its_migrations(rig):
    spent, sessions = Counter(), {}

    class Budget:
        @hookimpl
        def request_finished(self, session, outcome):
            sessions[session.id] = session.parent
            spent[session.task] += outcome.input_tokens or 0

    limit_above_first_request(rig.start(Budget, "migrate-on-429").provider, 4000)
    first = rig.send(file_task("a", 8, 1500))
    assert rig.finish(first).finished
    assert list(spent) == [first]
    assert list(sessions.values()) == [None, *list(sessions)[:-1]]
    assert len(sessions) > 2
