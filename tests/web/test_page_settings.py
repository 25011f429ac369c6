"""Settings → Recovery in dsh's real page: what it saves, refuses and remembers."""

import json
import re

import pytest
from playwright.sync_api import expect

from dsh_hooks.testing import Status
from web.steps import (
    active_session,
    button,
    card,
    confirm_migration,
    finish,
    notice,
    open_settings,
    save,
    send,
    session_on_view,
)

pytestmark = [pytest.mark.xdist_group("web"), pytest.mark.slow]


def choose(page, menu, item):
    menu.click()
    page.get_by_role("menu").get_by_text(item, exact=True).click()


def open_recoveries(page):
    open_settings(page)
    page.get_by_role("tab", name="Recent recoveries").click()


def entries(page, text):
    return page.locator("li.dsh-hooks-card").filter(has_text=text)


def test_plugins_are_disabled_by_ticking_and_a_wrong_name_is_refused(dsh, page):
    open_settings(page)
    form = card(page, "dsh-hooks")
    boxes = form.get_by_role("group", name="Disabled plugins")
    boxes.get_by_text("reconnect", exact=True).click()
    save(form)
    expect(card(page, "reconnect")).to_have_count(0)

    for wrong in ("reconect", "reconnect coordinator"):
        body = {"plugin": "dsh-hooks", "values": {"disabled": wrong}}
        status, answer = dsh.request("dsh-hooks/settings/save", body)
        assert status == 400
        assert re.search(f"no “{wrong}”; choose from .*coordinator.*reconnect", answer["errors"][0])
    assert dsh.saved("dsh-hooks") == {"disabled": ["reconnect"]}

    dsh.save("dsh-hooks", disabled="reconnect，Coordinator")
    expect(boxes.get_by_role("checkbox", checked=True)).to_have_count(2)
    expect(card(page, "coordinator")).to_have_count(0)
    (dsh.machine.home / "dsh-hooks.json").write_text('{"disabled": ["reconect"]}')
    expect(form.get_by_role("alert")).to_contain_text("there is no “reconect”")


def test_a_plugins_problem_stands_on_its_card_until_it_is_gone(dsh, page):
    open_settings(page)
    # The shared dsh's coordinator has a folder where its store should be.
    expect(card(page, "coordinator").get_by_role("alert")).to_contain_text("coordinator.sqlite")
    form = card(page, "sample")
    form.get_by_label("Greeting").fill("go away")
    button(form, "Save").click()
    expect(form.get_by_role("alert")).to_have_text("The greeting was turned down.")
    expect(form.get_by_role("status")).to_contain_text("Saved, but this plugin has a problem")
    form.get_by_label("Greeting").fill("welcome")
    save(form)
    expect(form.get_by_role("alert")).to_have_count(0)


def test_a_secret_outlives_a_stray_space_and_can_be_cleared(dsh, page):
    dsh.save("sample", token="open sesame")
    open_settings(page)
    form = card(page, "sample")
    token = form.get_by_label("Token")
    token.fill(" ")
    token.press("Enter")
    expect(form.get_by_role("alert")).to_contain_text("blank")
    assert dsh.saved("sample") == {"token": "open sesame"}
    button(form, "Clear").click()
    expect(token).to_have_attribute("placeholder", "Removed when you save")
    save(form)
    expect(token).to_have_attribute("placeholder", "Not set")
    assert dsh.saved("sample") == {"token": ""}


def test_unsaved_edits_outlast_escape_another_section_and_migrate_now(dsh, page):
    finish(page, "edited")
    open_settings(page)
    form = card(page, "sample")
    form.get_by_label("Greeting").fill("half done")

    def still_there():
        expect(form.get_by_label("Greeting")).to_have_value("half done")
        expect(page.get_by_text("Not saved yet: your changes to sample.")).to_be_visible()

    page.keyboard.press("Escape")
    open_settings(page)
    still_there()
    button(page, "General").click()
    button(page, "Recovery").click()
    still_there()
    button(page, "Migrate now").click()
    confirm_migration(page)
    expect(session_on_view(page)).to_contain_text("(1)")
    open_settings(page)
    still_there()
    button(form, "Discard changes").click()
    expect(form.get_by_label("Greeting")).to_have_value("hello")
    assert dsh.saved("sample") == {}


def test_rules_are_edited_in_rows_and_a_refusal_names_the_row(dsh, page):
    open_settings(page)
    form = card(page, "classifier")
    rows = [form.get_by_role("group", name=f"Row {number}") for number in (1, 2)]
    read_as = re.compile("read ?as", re.IGNORECASE)
    for row, status in zip(rows, ("４００", "418"), strict=True):
        button(form, "Add a row").click()
        row.get_by_label("status").fill(status)
    choose(page, rows[0].get_by_role("button", name=read_as), "RATE_LIMIT")
    button(form, "Save").click()
    expect(form.get_by_role("alert")).to_have_text(re.compile(r"Row 2: .*readAs.* is missing\."))
    choose(page, rows[1].get_by_role("button", name=read_as), "QUOTA")
    button(rows[1], "Move up").click()
    save(form)
    saved = [(rule["status"], rule["readAs"]) for rule in dsh.saved("classifier")["rules"]]
    assert saved == [(418, "QUOTA"), (400, "RATE_LIMIT")]
    button(rows[0], "Remove").click()
    save(form)
    assert [rule["status"] for rule in dsh.saved("classifier")["rules"]] == [400]


def test_a_files_rows_can_be_mended_in_the_editor_when_one_is_bad(dsh, page):
    limits = [{"route": "a", "requests_per_minute": 60}, {"route": "b", "concurrent": "few"}]
    (dsh.machine.home / "migrate-on-429.json").write_text(json.dumps({"knownLimits": limits}))
    open_settings(page)
    form = card(page, "coordinator")
    expect(form.get_by_role("alert").filter(has_text="row 2")).to_contain_text("concurrent")
    form.get_by_role("group", name="Row 2").get_by_label("Requests at once").fill("4")
    button(form, "Save").click()
    expect(form.get_by_role("status")).to_contain_text("Saved")
    first, second = dsh.saved("migrate-on-429")["knownLimits"]
    assert (first["requestsPerMinute"], second["concurrent"]) == (60, 4)


def test_a_refusal_is_brought_into_view(dsh, page):
    open_settings(page)
    form = card(page, "migrate-on-429")
    form.get_by_label("Failed turns before migrating").fill("1")
    form.evaluate("form => form.scrollIntoView({ block: 'end' })")
    page.get_by_role("heading", name="reconnect").evaluate("next => next.scrollIntoView()")
    form.evaluate("form => form.requestSubmit()")
    expect(form.get_by_role("alert")).to_have_text("Enter a whole number (2–50).")
    expect(form.get_by_role("alert")).to_be_in_viewport(ratio=1)
    button(form, "Discard changes").click()


def test_the_main_switch_is_named_and_migrate_now_says_why_it_is_off(dsh, page):
    finish(page, "switched")
    open_settings(page)
    form = card(page, "migrate-on-429")
    expect(button(form, "Migrate now")).to_be_enabled()
    form.get_by_role("switch", name="Main switch").click()
    save(form)
    expect(button(form, "Migrate now")).to_be_disabled()
    expect(form).to_contain_text("The main switch is off.")


def test_recoveries_say_how_each_ended_and_outlast_a_restart(dsh, page):
    dsh.provider.script(*[Status(503, "passing trouble", {"retry-after-ms": "20"})] * 2)
    finish(page, "history")
    session = active_session(dsh)
    dsh.provider.script(Status(418))
    finish(page, "spare")
    for turn in (3, 4):
        dsh.provider.script(Status(502))
        dsh.prompt(session, "again")
        dsh.finished(session, turn)
    dsh.provider.script(Status(429, "never resent", {"retry-after": "50"}))
    send(page, "once more")
    expect(notice(page)).to_contain_text("never resent")
    page.get_by_role("button", name="Stop").click()
    dsh.finished(session, 5)
    dsh.save("dsh-hooks", disabled=["reconnect", "coordinator"])
    dsh.provider.script(Status(429, "never continued", {"retry-after": "600"}))
    send(page, "and again")
    button(notice(page), "Cancel").click()
    expect(notice(page)).to_have_count(0)

    dsh.restart()
    dsh.open(page)
    open_recoveries(page)

    ours = entries(page, "history-N")
    for cause, ending in [
        ("passing trouble", "Recovered after 2 retries"),
        ("Switched to the spare model", "Remedy"),
        ("relay</u> is down", "Stopped2 times"),
        ("never resent", "Cancelled before any retry"),
        ("never continued", "Continue cancelled"),
    ]:
        expect(ours.filter(has_text=cause)).to_contain_text(ending)
    wide = page.viewport_size
    page.set_viewport_size({"width": 500, "height": 800})
    try:
        assert ours.first.get_by_role("heading").bounding_box()["width"] > 150
    finally:
        page.set_viewport_size(wide)


def test_problems_and_refusals_are_in_chinese_on_the_chinese_page(dsh, chinese_page):
    page = chinese_page
    dsh.save("sample", greeting="go away")
    (dsh.machine.home / "reconnect.json").write_text('{"retryQuota"： true}', "utf-8")
    open_settings(page, "设置", "故障恢复")
    expect(card(page, "sample").get_by_role("alert")).to_have_text("问候被拒绝了。")
    expect(card(page, "reconnect").get_by_role("alert")).to_contain_text("第 1 行第 14 列")
    form = card(page, "classifier")
    button(form, "添加一行").click()
    button(form, "保存").click()
    expect(form.get_by_role("alert")).to_have_text(re.compile("第 1 行：.*未填写。"))
