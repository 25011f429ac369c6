"""One real dsh and one browser for all of these tests."""

import shutil
from pathlib import Path

import pytest

from dsh_hooks.dsh.runtime import executable
from dsh_hooks.testing import Limit, Provider, ProviderServer, offline_environment
from support import Machine
from web.dsh_web import DshWeb, start_session
from web.steps import composer

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
PATIENCE_MS = 30_000


@pytest.fixture(scope="session")
def shared_dsh(tmp_path_factory):
    """The user's own `dsh web`, after `dsh-hooks install`."""
    home, cwd = tmp_path_factory.mktemp("web") / "home", tmp_path_factory.mktemp("work")
    provider = Provider(max_requests=1000)
    with ProviderServer(provider) as server:
        environment = offline_environment(server.url) | {"DSH_HOME": str(home)}
        machine = Machine(home, cwd, provider, server.url, environment)
        machine.add_plugin(
            "sample", Path(__file__).with_name("sample_plugin.py").read_text("utf-8")
        )
        installed = machine.cli("install")
        assert installed.returncode == 0, installed.stderr
        # With no store to keep it in, a cooldown ends when the coordinator is restarted.
        (home / "dsh-hooks-coordinator.sqlite").mkdir()
        with DshWeb(machine, [*executable(), "web"]) as dsh:
            yield dsh


@pytest.fixture
def dsh(shared_dsh):
    """The shared dsh, with default settings, no cooldown and a healthy provider."""
    yield shared_dsh
    provider = shared_dsh.provider
    provider.limit, provider.rule, provider.latency = Limit(), None, None
    for session_id, session in shared_dsh.sessions().items():
        if session["running"]:
            shared_dsh.rpc("session/cancel", request={"sessionId": session_id})
    provider.calls.clear()
    for saved in shared_dsh.machine.home.glob("*.json"):
        saved.unlink()
    shared_dsh.save("dsh-hooks", disabled=["coordinator", "migrate-on-429"])
    shared_dsh.api("dsh-hooks/settings/reset", {"plugin": "dsh-hooks"})


# Not for the whole session: Playwright keeps an event loop running, and the rig needs its own.
@pytest.fixture(scope="package")
def browser():
    found = next(filter(None, map(shutil.which, BROWSERS)), None)
    if found is None:
        pytest.skip("the browser tests need Chromium or Chrome on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=found, args=flags)


@pytest.fixture(scope="package")
def tab(browser):
    tab = browser.new_page(locale="en-US", reduced_motion="reduce")
    tab.set_default_timeout(PATIENCE_MS)
    return tab


@pytest.fixture
def page(tab, dsh):
    """dsh's page on a new session. It is loaded once, and an error in it fails the test."""
    errors = []

    def on_console(message):
        if "dsh-hooks" in message.text or "slot entry crashed" in message.text:
            errors.append(message.text)

    def on_error(error):
        errors.append(error)

    tab.on("console", on_console)
    tab.on("pageerror", on_error)
    if not tab.url.startswith(dsh.origin):
        dsh.open(tab)
    if tab.get_by_role("dialog", name="Settings").is_visible():
        tab.get_by_role("button", name="Close", exact=True).click()
    start_session(tab)
    composer(tab).clear()
    yield tab
    tab.remove_listener("console", on_console)
    tab.remove_listener("pageerror", on_error)
    assert not errors


@pytest.fixture
def chinese_page(browser, dsh):
    with browser.new_context(locale="zh-CN", reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        dsh.open(page)
        yield page
