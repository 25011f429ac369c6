"""The chat in dsh's real page: it tells the truth, and leads to where the task is."""

import base64
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from playwright.sync_api import expect

from dsh_hooks.testing import Stall, Status, file_task
from support import eventually
from web.dsh_web import LONG
from web.steps import (
    active_session,
    button,
    composer,
    confirm_migration,
    finish,
    notice,
    open_settings,
    polled,
    send,
    session_on_view,
    set_hidden,
)

pytestmark = [pytest.mark.xdist_group("web"), pytest.mark.slow]
LONG_WAIT = Status(429, "slow down", {"retry-after": "55"})
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def begin_migration(dsh, page, seconds):
    dsh.slow_summaries(seconds)
    button(page, "Migrate…").click()
    confirm_migration(page)
    expect(notice(page)).to_contain_text("Writing the task’s handoff")


def state_of(dsh, session):
    return dsh.api(f"migrate-on-429/state?sessionId={session}")["bySession"][session]


def rename(dsh, session, title):
    dsh.rpc("session/rename", request={"sessionId": session, "title": title})


def notes(page):
    return page.locator(".dsh-hooks-note")


def test_the_switch_has_a_label_and_a_migration_can_be_called_off(dsh, page):
    finish(page, "kept", size=LONG)
    session = active_session(dsh)
    page.locator(".dsh-hooks-controls").get_by_text("Auto", exact=True).click()
    eventually(lambda: dsh.saved("migrate-on-429") == {"quickOn": False})

    button(page, "Migrate…").click()
    button(page.get_by_role("dialog"), "Cancel").click()
    assert not state_of(dsh, session)["migrating"]

    begin_migration(dsh, page, 24)
    button(notice(page), "Cancel").click()
    expect(notice(page)).to_have_count(0)
    finish(page, "after")
    assert (active_session(dsh), state_of(dsh, session)["migratedTo"]) == (session, None)


def test_a_draft_goes_to_the_successor_and_typing_goes_on(dsh, page):
    finish(page, "drafted", size=LONG)
    old = active_session(dsh)
    begin_migration(dsh, page, 8)
    picture = {"name": "dot.png", "mimeType": "image/png", "buffer": PIXEL}
    page.locator("input[type=file]").set_input_files(picture)
    composer(page).fill("half a")
    expect(session_on_view(page)).to_contain_text("(1)")
    expect(composer(page)).to_be_focused()
    page.keyboard.type(" thought")
    expect(composer(page)).to_have_text("half a thought")
    expect(page.get_by_role("img", name="dot.png")).to_be_visible()

    page.get_by_role("treeitem", name=re.compile("⇄.*drafted")).click()
    expect(notice(page)).to_contain_text("This task continues in")
    expect(composer(page)).to_have_text("")
    assert state_of(dsh, old)["migrated"]


def test_the_page_waits_for_an_input_method_before_it_follows(dsh, page):
    finish(page, "pinyin")
    composer(page).click()
    keyboard = page.context.new_cdp_session(page)
    keyboard.send("Input.imeSetComposition", {"text": "ni", "selectionStart": 2, "selectionEnd": 2})
    dsh.migrate(active_session(dsh))
    expect(notice(page)).to_contain_text("This task continues in")
    keyboard.send("Input.insertText", {"text": "你"})
    expect(session_on_view(page)).to_contain_text("(1)")
    expect(composer(page)).to_have_text("你")


def test_after_several_migrations_the_page_leads_to_the_task(dsh, page):
    finish(page, "far")
    first = active_session(dsh)
    title = "Port every one of the integration tests to the new fixtures, then tidy up the CI"
    rename(dsh, first, title)
    dsh.rpc("workspace/pinSession", request={"sessionId": first})
    polled(page)
    set_hidden(page, True)
    try:
        last = dsh.migrate(dsh.migrate(dsh.migrate(first)))
    finally:
        set_hidden(page, False)
    expect(session_on_view(page)).to_contain_text(re.compile(r"^Port every .* \(3\)"))
    expect(session_on_view(page).get_by_label("Pinned")).to_have_count(1)
    old = page.get_by_role("treeitem", name=re.compile("⇄ Port every"))
    expect(old).to_have_count(3)
    expect(old.get_by_label("Pinned")).to_have_count(0)

    old.filter(has_not_text=re.compile(r"\(\d")).last.click()
    expect(notice(page)).to_contain_text(re.compile(r"continues in “Port every .* \(3\)”"))
    expect(notes(page)).to_contain_text("Port every")
    expect(notes(page)).not_to_contain_text("session-")
    dsh.rpc("workspace/archiveSession", request={"sessionId": last})
    button(notice(page), "Unarchive and open").click()
    expect(session_on_view(page)).to_contain_text("(3)")
    finish(page, "arrived")
    assert active_session(dsh) == last


def test_a_handoff_in_place_is_not_called_a_new_session(dsh, page):
    dsh.save("migrate-on-429", handoffMode="in-place")
    finish(page, "staying", size=LONG)
    dsh.slow_summaries(5)
    polled(page)
    button(page, "Migrate…").click()
    expect(page.get_by_role("dialog")).to_contain_text("The task stays in this session.")
    confirm_migration(page)
    expect(notice(page)).to_contain_text("handoff")
    expect(notice(page)).not_to_contain_text("new session")
    expect(notes(page)).to_be_visible()
    expect(notice(page)).to_have_count(0)


def test_the_bar_leaves_the_count_of_retries_to_dsh(dsh, page):
    dsh.provider.script(Status(503, "busy", {"retry-after-ms": "20"}), LONG_WAIT)
    send(page, "hello")
    expect(notice(page)).to_contain_text("slow down")
    expect(notice(page).get_by_role("status")).to_have_text("Retrying")
    expect(page.get_by_text(re.compile(r"Retrying model request \(\d"))).to_be_visible()


def test_a_continue_stops_counting_down_when_it_is_switched_off(dsh, page):
    dsh.save("dsh-hooks", disabled=["reconnect", "coordinator"])
    dsh.provider.script(Status(429, "slow down", {"retry-after": "600"}))
    send(page, "hello")
    expect(notice(page)).to_contain_text("Continuing")
    page.get_by_role("switch", name="Auto").click()
    expect(notice(page)).to_have_count(0)


def test_a_tab_that_is_behind_leaves_the_switch_as_it_was_clicked(dsh, page):
    quick = page.get_by_role("switch", name="Auto")
    expect(quick).to_be_checked()
    set_hidden(page, True)
    try:
        dsh.api("migrate-on-429/toggle-quick", {})  # Another tab turns it off.
        with page.expect_response("**/toggle-quick"):
            quick.click()
    finally:
        set_hidden(page, False)
    expect(quick).not_to_be_checked()
    assert dsh.saved("migrate-on-429") == {"quickOn": False}


def leave_waiting(dsh, name):
    """Start a task whose first request is told to wait long."""
    session = dsh.new_session("left")
    dsh.provider.script(LONG_WAIT)
    dsh.prompt(session, file_task(name, 1))
    eventually(lambda: session in dsh.api("dsh-hooks/activity")["waits"])
    rename(dsh, session, name)
    return session


@pytest.mark.parametrize("kill", [False, True], ids=["ctrl-c", "kill"])
def test_after_dsh_stops_in_a_wait_the_session_says_so_and_offers_continue(dsh, page, kill):
    dsh.save("dsh-hooks", disabled=["coordinator"])
    name = "killed" if kill else "closed"
    dsh.provider.script(LONG_WAIT)
    send(page, file_task(name, 1))
    expect(notice(page)).to_contain_text("slow down")
    polled(page)  # By now dsh and the host have stored the wait.
    dsh.restart(kill=kill)
    calls = len(dsh.provider.calls)
    dsh.open(page)
    page.get_by_role("treeitem", name=f"{name}-N").click()
    expect(notice(page)).to_contain_text("dsh stopped while this session was waiting to retry.")
    expect(notice(page)).to_contain_text("slow down")
    assert len(dsh.provider.calls) == calls
    button(notice(page), "Continue").click()
    expect(page.get_by_text(f"Finished {name}.", exact=True)).to_be_visible()
    expect(notes(page)).to_contain_text("Continued: dsh stopped")
    expect(notice(page)).to_have_count(0)


def test_after_dsh_stops_in_a_migration_the_session_says_so(dsh, page):
    dsh.save("dsh-hooks", disabled=["coordinator"])
    dsh.provider.script(None, None, None, LONG_WAIT)
    send(page, file_task("halfway", *LONG))
    expect(notice(page)).to_contain_text("slow down")
    begin_migration(dsh, page, 24)
    session = active_session(dsh)
    dsh.restart(kill=True)
    dsh.open(page)
    page.get_by_role("treeitem", name="halfway-N").click()
    expect(notice(page)).to_contain_text("dsh stopped while this session was being migrated.")
    button(notice(page), "Dismiss").click()
    expect(notice(page)).to_have_count(0)
    assert dsh.request("dsh-hooks/continue", {"sessionId": session})[0] == 409


def test_after_dsh_stops_a_pending_continue_waits_for_the_user(dsh, page):
    dsh.save("dsh-hooks", disabled=["reconnect", "coordinator"])
    dsh.provider.script(Status(429, "slow down", {"retry-after": "600"}))
    send(page, file_task("pending", 1))
    expect(notice(page)).to_contain_text("Continuing")
    dsh.restart()
    dsh.open(page)
    page.get_by_role("treeitem", name="pending-N").click()
    expect(notice(page)).to_contain_text("dsh stopped while this session was waiting to continue.")
    session = dsh.api("dsh-hooks/recoveries")["recoveries"][0]["sessionId"]
    with ThreadPoolExecutor() as tabs:
        clicks = tabs.map(partial(dsh.request, "dsh-hooks/continue"), [{"sessionId": session}] * 2)
    assert sorted(status for status, _ in clicks) == [200, 409]
    expect(page.get_by_text("Finished pending.", exact=True)).to_be_visible()
    expect(notice(page)).to_have_count(0)


def test_the_setting_continues_interrupted_sessions_at_start_but_not_those_stopped(dsh):
    dsh.save("dsh-hooks", disabled=["coordinator"], continueAtStart=True)
    left, stopped, archived = (leave_waiting(dsh, name) for name in ("left", "stopped", "shelved"))
    dsh.rpc("session/cancel", request={"sessionId": stopped})
    dsh.finished(stopped)
    dsh.save("dsh-hooks", continueAtStart=False)
    dsh.restart()
    dsh.rpc("workspace/archiveSession", request={"sessionId": archived})
    dsh.save("dsh-hooks", continueAtStart=True)
    dsh.provider.written.clear()
    dsh.restart()
    assert dsh.finished(left, turns=2)["turnOutline"][-1]["response"] == "Finished left."
    assert dsh.provider.written == ["left-1.txt"]
    assert not dsh.sessions()[archived]["agentAvailable"]


def test_a_remedy_is_one_line_with_no_heading_and_in_the_pages_language(dsh, page, chinese_page):
    dsh.provider.script(Status(418), None, Status(502))
    send(page, file_task("noted", 1))
    lines = ["Switched to the spare model.", "Stopped: the <u>relay</u> is down"]
    expect(notes(page)).to_have_text([f"dsh-hooks {line}" for line in lines], use_inner_text=True)
    for note in notes(page).all():
        expect(note).to_be_visible()
    expect(page.get_by_text("Analysis completed")).to_have_count(0)

    chinese_page.get_by_role("treeitem", name="noted-N").click()
    expect(notes(chinese_page)).to_contain_text(["已切换到备用模型。", "已停止：中转站已停止服务"])


def test_our_own_causes_and_a_migrations_note_are_in_chinese(dsh, chinese_page):
    page = chinese_page
    dsh.save("dsh-hooks", firstDataTimeoutMs=2000)
    dsh.provider.script(Stall(20))
    session = dsh.new_session("chinese")
    dsh.prompt(session, file_task("chinese", 1))
    dsh.migrate(session)
    open_settings(page, "设置", "故障恢复")
    page.get_by_role("tab", name="最近的恢复").click()
    retried = page.locator("li.dsh-hooks-card").filter(has_text="chinese-N").last
    expect(retried).to_contain_text(re.compile("已恢复 · 重试 1 次.*TIMEOUT: 2 秒内没有收到数据"))
    button(retried, "前往任务").click()
    expect(session_on_view(page)).to_contain_text("(1)")
    page.get_by_role("treeitem", name=re.compile("⇄.*chinese-N")).click()
    expect(notes(page)).to_contain_text("用户手动发起")
    expect(notes(page)).not_to_contain_text("moved")
