"""The controls in dsh's real page, driven by a browser."""

import re

import pytest
from playwright.sync_api import expect

from dsh_hooks.testing import SizeLimit, Status, file_task
from support import eventually
from web.dsh_web import start_session
from web.steps import (
    MARKUP,
    badge,
    button,
    card,
    confirm_migration,
    finish,
    notice,
    open_settings,
    polled,
    save,
    send,
    set_hidden,
)

pytestmark = pytest.mark.xdist_group("web")


def test_a_retry_counts_down_and_shows_its_cause_as_text(dsh, page):
    dsh.provider.script(Status(429, f"slow {MARKUP}", {"retry-after": "45"}))
    send(page, "hello")
    timer = notice(page).get_by_role("timer")
    expect(notice(page)).to_contain_text(f"RATE_LIMIT: slow {MARKUP}")
    expect(notice(page).get_by_role("status")).to_have_text("Retrying")
    first = int(re.fullmatch(r"in (\d+) s", timer.inner_text())[1])
    assert 20 < first <= 45
    expect(timer).to_have_text(re.compile(rf"in ({first - 1}|{first - 2}) s"))
    assert page.locator("img[src=x]").count() == 0
    page.get_by_role("button", name="Stop").click()
    expect(notice(page)).to_have_count(0)


@pytest.mark.slow
def test_a_hold_shows_who_holds_and_why(dsh, page):
    dsh.save("sample", holdMs=50_000)
    send(page, "hello")
    expect(notice(page)).to_contain_text("Held by sample")
    expect(notice(page)).to_contain_text("<i>pacing</i> the requests")
    expect(notice(page).get_by_role("timer")).to_have_text(re.compile(r"for about \d+ s"))


def test_the_reason_for_a_stop_stands_in_the_chat(dsh, page):
    dsh.provider.script(None, Status(502))
    send(page, file_task("stopped", 2))
    note = page.get_by_text("Stopped: the <u>relay</u> is down").filter(visible=True)
    expect(note).to_have_count(1)


@pytest.mark.slow
def test_the_badge_counts_failed_turns_and_a_pending_continue_can_be_cancelled(dsh, page):
    expect(badge(page)).to_have_text("0")
    dsh.save("dsh-hooks", disabled=["reconnect", "coordinator"])
    dsh.provider.script(Status(429, "slow down", {"retry-after": "600"}))
    send(page, "hello")
    expect(badge(page)).to_have_text("1")
    expect(notice(page)).to_contain_text(re.compile(r"Continuing\s*in (9|10) min \d+ s"))
    notice(page).get_by_role("button", name="Cancel").click()
    expect(notice(page)).to_have_count(0)
    expect(badge(page)).to_have_text("0")


@pytest.mark.slow
def test_a_session_migrates_by_itself_and_the_user_is_led_to_the_successor(dsh, page):
    dsh.provider.limit = SizeLimit(14_000)
    dsh.provider.latency = lambda call: 0 if call.working else 1.5
    send(page, file_task("big", 5, 1500))
    expect(badge(page)).to_have_text("⏳")
    expect(page.get_by_text("Finished big.", exact=True)).to_be_visible()
    assert dsh.provider.written == [f"big-{step}.txt" for step in range(1, 6)]

    moved = dsh.api("migrate-on-429/state")["lastMigration"]
    [workspace] = {dsh.sessions()[moved[end]]["cwd"] for end in ("from", "to")}
    listed = dsh.rpc("workspace/create", request={"path": workspace})["workspace"]["sessionIds"]
    assert moved["to"] in listed
    successor = page.get_by_role("treeitem", name=re.compile(r"big-N.*\(1\)"))
    expect(successor).to_have_attribute("aria-selected", "true")
    finish(page, "more")

    page.get_by_role("treeitem", name="big-N", selected=False).click()
    expect(badge(page)).to_have_text("⇄")
    expect(
        page.get_by_text(re.compile(r"moved to “.*big-N.*\(1\)”")).filter(visible=True)
    ).to_have_count(1)
    expect(button(page, "Migrate…")).to_be_disabled()
    badge(page).press("Enter")
    expect(successor).to_have_attribute("aria-selected", "true")


def test_the_button_migrates_and_settings_shows_the_handoff_as_text(dsh, page):
    migrate = button(page, "Migrate…")
    expect(migrate).to_be_disabled()
    finish(page, "manual", preface=f"{MARKUP} ")
    migrate.click()
    confirm_migration(page)
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("(1)")

    open_settings(page)
    page.get_by_role("tab", name="Recent recoveries").click()
    page.get_by_role("button", name="Handoff document").first.click()
    expect(page.locator(".dsh-hooks-card pre")).to_contain_text(MARKUP)
    assert page.locator("img[src=x]").count() == 0


@pytest.mark.slow
def test_migrate_now_takes_the_session_on_view(dsh, page):
    finish(page, "viewed")
    viewed = dsh.api("migrate-on-429/state")["activeSessionId"]
    other = dsh.new_session("elsewhere")
    dsh.prompt(other, "hello")
    open_settings(page)
    page.get_by_role("button", name="Migrate now").click()
    confirm_migration(page)
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text(
        re.compile(r"viewed.*\(1\)")
    )
    assert dsh.api("migrate-on-429/state")["lastMigration"]["from"] == viewed


@pytest.mark.slow
def test_a_cooldown_shows_only_on_a_session_that_waits_even_with_migration_disabled(dsh, page):
    finish(page, "calm")
    dsh.save("dsh-hooks", disabled=["migrate-on-429"])
    dsh.save("coordinator", providerBurstCount=2)
    expect(badge(page)).to_have_count(0)
    dsh.provider.rule = lambda call: Status(429, "slow down", {"retry-after": "40"})
    dsh.provider.latency = lambda call: 1  # So that both are sent before either is refused.
    for session in [dsh.new_session("burst") for _ in range(2)]:
        dsh.prompt(session, "hello")
    eventually(lambda: dsh.api("dsh-hooks/activity")["cooldowns"])
    polled(page)
    assert badge(page).count() == 0
    send(page, "hello")
    expect(badge(page)).to_have_text(re.compile(r"⏸\d+ s"))


@pytest.mark.slow
def test_the_quick_switch_works_by_keyboard_and_the_controls_can_be_hidden(dsh, page):
    quick = page.get_by_role("switch", name="Auto")
    quick.press("Space")
    expect(quick).not_to_be_checked()
    assert dsh.saved("migrate-on-429") == {"quickOn": False}
    open_settings(page)
    form = card(page, "migrate-on-429")
    form.get_by_role("switch", name="Hide the composer controls").click()
    save(form)
    expect(page.locator(".dsh-hooks-controls")).to_have_count(0)


@pytest.mark.slow
def test_a_saved_setting_applies_at_once_survives_a_restart_and_can_be_restored(dsh, page):
    open_settings(page)
    form = card(page, "reconnect")
    form.get_by_role("button", name="Longest wait").click()
    presets = [f"{seconds} s" for seconds in (1, 2, 5, 10, 30, 60, 120)]
    expect(page.get_by_role("menu").locator("[role^=menuitem]")).to_have_text([*presets, "Custom"])
    page.get_by_role("menu").get_by_text("Custom").click()
    form.get_by_role("textbox", name="Longest wait").fill("1.5")
    form.get_by_role("switch", name="Retry a spent quota").click()
    save(form)
    assert dsh.saved("reconnect") == {"maxDelayMs": 1500, "retryQuota": True}

    dsh.provider.script(Status(402, "Insufficient Balance"))
    session = dsh.new_session("quota")
    dsh.prompt(session, "hello")
    dsh.finished(session)
    assert re.search(rf"{session}: QUOTA .* by reconnect", dsh.log.read_text("utf-8"))

    dsh.restart()
    dsh.open(page)
    open_settings(page)
    expect(form.get_by_role("textbox", name="Longest wait")).to_have_value("1.5")
    form.get_by_role("button", name="Restore defaults").click()
    page.get_by_role("button", name="Restore", exact=True).click()
    expect(form.get_by_role("status")).to_have_text("Defaults restored")
    expect(form.get_by_role("button", name="Longest wait")).to_have_text("60 s")
    expect(form.get_by_role("switch", name="Retry a spent quota")).not_to_be_checked()
    assert dsh.saved("reconnect") == {}


def test_a_third_party_plugin_gets_its_card(dsh, page):
    open_settings(page)
    form = card(page, "sample")
    expect(form).to_contain_text("Holds <b>no</b> markup.")
    form.get_by_label("Greeting").fill("你好")
    form.get_by_label("Names").fill("ann, bo")
    form.get_by_label("Token").fill("open sesame")
    form.get_by_role("button", name="Tone").click()
    page.get_by_role("menu").get_by_text("loud").click()
    form.get_by_label("Hold each request").fill("61")
    form.get_by_label("Hold each request").press("Enter")
    expect(form.get_by_role("alert")).to_have_text("Enter a number (0–60 s).")
    assert dsh.saved("sample") == {}

    form.get_by_label("Hold each request").fill("３０")
    save(form)
    typed = {"greeting": "你好", "tone": "loud", "names": ["ann", "bo"], "token": "open sesame"}
    assert dsh.saved("sample") == typed | {"holdMs": 30_000}
    expect(form.get_by_label("Token")).to_have_value("")


@pytest.mark.slow
def test_a_broken_file_is_reported_on_its_card_and_left_alone(dsh, page):
    broken = dsh.machine.home / "sample.json"
    broken.write_text('{"greeting": ')
    open_settings(page)
    form = card(page, "sample")
    expect(form.get_by_role("alert")).to_contain_text("sample.json: cannot be read")
    form.get_by_label("Greeting").fill("hi")
    form.get_by_label("Greeting").press("Enter")
    expect(form.get_by_role("status")).to_contain_text("mend or delete it")
    assert broken.read_text() == '{"greeting": '


@pytest.mark.slow
def test_the_page_speaks_chinese_errors_included(dsh, browser):
    with browser.new_context(locale="zh-CN") as context:
        page = context.new_page()
        dsh.open(page)
        expect(page.get_by_role("button", name="迁移…", exact=True)).to_be_visible()
        open_settings(page, "设置", "故障恢复")
        form = card(page, "coordinator")
        form.get_by_label("判定整体限流的会话数").fill("2.5")
        form.get_by_role("button", name="保存").click()
        expect(form.get_by_role("alert").last).to_have_text("请输入整数（2–20）。")


@pytest.mark.slow
def test_a_fault_in_our_code_leaves_dshs_page_working(dsh, browser):
    with browser.new_context(locale="en-US") as context:
        page, logged = context.new_page(), []
        page.on("console", lambda message: logged.append(message.text))
        page.route("**/client.fields.js*", lambda route: route.fulfill(body="this is no script"))
        dsh.open(page)
        start_session(page)
        finish(page, "unharmed")
        assert any("the controls could not be loaded" in line for line in logged)


@pytest.mark.slow
def test_a_hidden_tab_does_not_poll(dsh, page):
    expect(badge(page)).to_have_text("0")
    set_hidden(page, True)
    try:
        dsh.save("migrate-on-429", buttonHidden=True)
        page.wait_for_timeout(3000)  # Longer than the slowest poll.
        assert badge(page).count() == 1
    finally:
        set_hidden(page, False)
    expect(badge(page)).to_have_count(0)
