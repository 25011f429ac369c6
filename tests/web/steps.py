"""What a user does in dsh's page, and where things stand in it."""

import re
from contextlib import suppress

from playwright.sync_api import TimeoutError as BrowserTimeout
from playwright.sync_api import expect

from dsh_hooks.testing import file_task
from support import eventually

MARKUP = "<img src=x onerror=\"document.title='ran'\">"


def send(page, text):
    button = page.get_by_role("button", name="Send message")

    def sent():
        """dsh empties the composer when it has opened a new session, which may be after we type."""
        composer(page).fill(text)
        with suppress(BrowserTimeout):
            button.click(timeout=5000)
            return True

    eventually(sent)


def finish(page, name, preface="", *, size=(1,)):
    send(page, preface + file_task(name, *size))
    expect(page.get_by_text(re.compile(rf"^Finished .*{name}\.$"))).to_be_visible()


def badge(page):
    return page.locator(".dsh-hooks-badge")


def notice(page):
    return page.locator(".dsh-hooks-notice")


def open_settings(page, button="Settings", section="Recovery"):
    page.get_by_role("button", name=button, exact=True).click()
    page.get_by_role("button", name=section, exact=True).click()


def card(page, plugin):
    return page.get_by_role("form", name=plugin, exact=True)


def save(form):
    form.get_by_role("button", name="Save", exact=True).click()
    expect(form.get_by_role("status")).to_have_text("Saved and in effect")


def composer(page):
    return page.locator("[data-composer-input]")


def button(where, name):
    return where.get_by_role("button", name=name, exact=True)


def session_on_view(page):
    return page.get_by_role("treeitem", selected=True)


def active_session(dsh):
    return dsh.api("migrate-on-429/state")["activeSessionId"]


def confirm_migration(page):
    button(page.get_by_role("dialog", name="Migrate this task?"), "Migrate").click()


def set_hidden(page, hidden):
    script = """hidden => {
        Object.defineProperty(document, 'hidden', { value: hidden, configurable: true })
        document.dispatchEvent(new Event('visibilitychange'))
    }"""
    page.evaluate(script, hidden)


def polled(page):
    """Wait until the page has shown an answer that it asked for after now."""
    for _ in range(2):
        with page.expect_request("**/dsh-hooks/activity*"):
            pass
