import sys
from importlib.metadata import EntryPoint

import pytest
from attrs import evolve

from dsh_hooks import Defer, Hold, Host, Retry, hookimpl
from dsh_hooks.signals import Waiting
from dsh_hooks.testing import Cut, MemoryHarness, Provider


async def explode(*_):
    raise RuntimeError("boom")


async def ramble(_):
    return "retry"


@pytest.mark.parametrize(
    "fault",
    [
        lambda: 1 / 0,
        lambda: sys.exit(3),
        lambda: "retry",
        lambda: False,
        lambda: Retry(-1),
        lambda: Retry(float("nan")),
        lambda: Retry("soon"),
        lambda: Defer(explode),
        lambda: Defer(ramble),
        lambda: Defer(lambda: None),
    ],
)
def test_a_bad_answer_is_named_and_the_chain_goes_on(rig, caplog, fault):
    class Faulty:
        @hookimpl(tryfirst=True)
        def agent_request_error(self):
            return fault()

    rig.start(Faulty, "reconnect", strict=False).provider.script(Cut())
    assert rig.run().finished
    assert rig.retries() == ["reconnect"]
    assert "plugin Faulty failed in agent_request_error" in caplog.text


@pytest.mark.parametrize("when", ["before", "after", "nonsense", "invalid", "twice", "never"])
def test_a_broken_wrapper_leaves_the_others_changes(rig, caplog, when):
    class Broken:
        @hookimpl(wrapper=True)
        def agent_request(self):
            assert when != "before"
            if when == "never":
                return None
            config = yield
            assert when != "after"
            if when == "twice":
                yield
            return 7 if when == "nonsense" else evolve(config, max_tokens=-1)

    class Sound:
        @hookimpl(wrapper=True)
        def agent_request(self):
            return evolve((yield), max_tokens=99)

    assert rig.start(Broken, Sound, strict=False).run().finished
    assert rig.provider.calls[0].max_tokens == 99
    assert "plugin Broken failed" in caplog.text


def test_broken_observers_holds_and_background_work_harm_nothing(rig, caplog):
    class Clumsy:
        @hookimpl
        def plugin_start(self, context):
            context.on(Waiting, lambda event: 1 / 0)
            context.spawn(explode)

        @hookimpl
        def admit_request(self):
            return Hold(explode, "wait")

        @hookimpl
        def turn_end(self):
            raise KeyError

        @hookimpl
        def plugin_status(self):
            return {"when": object()}

    rig.start(Clumsy, "reconnect", strict=False).provider.script(Cut())
    assert rig.run().finished
    assert rig.host.status() == {}
    for place in ("a receiver of Waiting", "background work", "a hold", "turn_end", "its status"):
        assert f"plugin Clumsy failed in {place}" in caplog.text


def test_a_strict_host_raises_a_plugins_error_in_the_test(rig):
    class Faulty:
        @hookimpl
        def admit_request(self):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        rig.start(Faulty).run()


class Async:
    @hookimpl
    async def agent_request_error(self): ...


class Misspelt:
    @hookimpl
    def turn_ended(self): ...


class WrongArgument:
    @hookimpl
    def agent_request_error(self, failur): ...


class UnmarkedWrapper:
    @hookimpl
    def agent_request(self):
        yield


class Unmarked:
    def turn_end(self): ...


@pytest.mark.parametrize(
    ("source", "fix"),
    [
        (Async, "write a plain `def`, and return Defer(work)"),
        (Misspelt, "did you mean turn_end?"),
        (WrongArgument, "did you mean failure?"),
        (UnmarkedWrapper, "@hookimpl(wrapper=True)"),
        (Unmarked, "no function marked with @hookimpl"),
        (EntryPoint("bad", "no_such_module", "dsh_hooks"), "No module named"),
    ],
)
def test_a_plugin_that_cannot_work_is_refused_with_the_fix(caplog, source, fix):
    host = Host(MemoryHarness(Provider()), {"bad": source})
    assert "plugin bad was not loaded" in caplog.text
    assert fix in caplog.text
    assert host.chain("agent_request_error") == ["provider-policy"]
