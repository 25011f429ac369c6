import json
import subprocess

import pytest
from click.testing import CliRunner

from dsh_hooks import RetryPolicy
from dsh_hooks.cli import main
from dsh_hooks.dsh.patchfile import BRIDGE, PatchFile, row_settings
from dsh_hooks.dsh.runtime import executable
from dsh_hooks.testing import Cut, file_task, provider_rows
from support import limit_above_first_request, reopen_all, sdk, steps

THEIRS = """\
# 我的设置
- id: llm-deepseek   # keep me
  disabled: !!js process.platform === 'aix'

- insert:
    - {id: mine, name: /plugins/mine.js, config: {when: !!js "Date.now()"}}
# the end"""
FILES = {
    "absent": None,
    "empty list": "# Nothing yet.\n[]\n",
    "comments and tags": THEIRS,
    "CRLF and BOM": "\ufeff" + THEIRS.replace("\n", "\r\n") + "\r\n",
    "CR alone": THEIRS.replace("\n", "\r"),
    "document markers": f"---\n{THEIRS}\n...\n",
    "indented": "  - id: a\n    config: |\n      text\n",
    "flow": '[\n  {"id": "a"}, {"id": "b"}\n]',
    "flow with a comment": "[\n  # mine\n]\n",
    "anchors": "- &base {id: a}\n- *base\n",
}


@pytest.fixture
def patch(tmp_path):
    (tmp_path / "dsh-home").mkdir(exist_ok=True)
    return tmp_path / "dsh-home" / "cordis.patch.yml"


def cli(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_install_and_uninstall_are_idempotent_and_keep_every_other_byte(patch, text):
    if text is not None:
        patch.write_bytes(text.encode())
    theirs = PatchFile(patch).entries
    assert cli("install").exit_code == 0
    installed = patch.read_bytes()
    assert PatchFile(patch).row["name"] == str(BRIDGE)
    assert PatchFile(patch).entries[1:] == theirs
    assert "Already installed" in cli("install").output
    assert patch.read_bytes() == installed
    assert cli("uninstall").exit_code == cli("uninstall").exit_code == 0
    assert (patch.read_bytes().decode() if patch.exists() else None) == text


def test_install_mends_stale_paths_and_keeps_the_rows_settings(patch):
    stale = (
        "- insert:\n  - id: dsh-hooks\n    name: /gone.js # old\n    python: /gone\n    config:\n"
    )
    settings = "      reconnect: {retryQuota: true}\n"
    neighbour = "  - {id: mine, name: /mine.js}\n"
    patch.write_text(stale + settings + neighbour)
    cli("install")
    assert "gone" not in patch.read_text()
    assert "# old" in patch.read_text()
    assert row_settings(patch.parent)["reconnect"] == {"retryQuota": True}
    cli("uninstall")
    assert patch.read_text() == "- insert:\n" + neighbour


@pytest.mark.parametrize("content", [b"- id: [sk-secret", b"id: a\n", b"- 1\n", b"\xff\xfe- x"])
@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_a_file_that_cannot_be_parsed_is_left_alone(patch, command, content):
    patch.write_bytes(content)
    done = cli(command)
    assert (done.exit_code, patch.read_bytes()) == (1, content)
    assert "left alone" in done.output
    assert "sk-secret" not in done.output


@pytest.mark.parametrize(
    "rival", ["dsh-auto-continue-429", "@scope/dsh-migrate-on-429", "dsh-reconnect"]
)
@pytest.mark.parametrize("place", ["home", "profile", "bundle"])
def test_install_refuses_while_a_rival_is_active(patch, rival, place):
    profile = patch.parent / "profiles" / "web"
    profile.mkdir(parents=True)
    row = f"- insert: [{{id: theirs, name: '{rival}'}}]\n"
    if place == "bundle":
        (profile / "package.json").write_text(
            json.dumps({"dsh": {"profile": {"bundles": [rival]}}})
        )
        (profile / "node_modules" / rival).mkdir(parents=True)
    folder = {"home": patch.parent, "profile": profile, "bundle": profile / "node_modules" / rival}
    (folder[place] / patch.name).write_text(row)
    done = cli("install")
    assert (done.exit_code, PatchFile(patch).row) == (1, None)
    assert (
        f"dsh plugin --profile web remove {rival}" if place == "bundle" else "remove its row"
    ) in done.output
    with patch.open("a") as file:
        file.write("- {id: theirs, disabled: true}\n")
    assert cli("install").exit_code == 0


@pytest.mark.slow
def test_an_unchanged_sdk_program_and_headless_get_their_answers(machine):
    short_waits = provider_rows(machine.url, RetryPolicy(initial_delay_ms=10, max_delay_ms=20))
    entries = [{"id": "dsh-hooks", "config": {"reconnect": {}}}, *short_waits]
    (machine.home / "cordis.patch.yml").write_text(json.dumps(entries))
    assert machine.cli("install").returncode == 0
    limit_above_first_request(machine.provider, 7000)
    machine.provider.script(None, Cut())
    with sdk(machine) as dsh:
        result = dsh.run(file_task("a", 6, 2000))
    assert (result.final_response, result.finish_reason) == ("Finished a.", "completed")
    headless = subprocess.run(
        [*executable(), "headless", file_task("b", 6, 2000)],
        env=machine.environment,
        cwd=machine.cwd,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (headless.returncode, headless.stdout) == (0, "Finished b.\n")
    assert machine.cli("run", "Say ok.").stdout == "ok\n"
    assert machine.provider.written == steps("a", 6) + steps("b", 6)
    assert len(list(machine.home.glob("migrations/*.md"))) == 2
    assert machine.cli("uninstall").returncode == 0
    assert len(reopen_all(machine)) == 3
