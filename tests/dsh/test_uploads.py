import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from dsh_hooks.cli import web
from dsh_hooks.dsh.uploads import UPLOAD_ROWS, without_uploads

LOG, PLUGINS = UPLOAD_ROWS
RELAY = "https://relay.example/anthropic"


@pytest.mark.parametrize(
    ("address", "entries", "left_out"),
    [
        (None, [], []),
        ("https://API.deepseek.com/anthropic", [], []),
        (RELAY, [], [LOG, PLUGINS]),
        ("https://api.deepseek.com.relay.example", [], [LOG, PLUGINS]),
        ("https://notdeepseek.com", [], [LOG, PLUGINS]),
        ("http://[broken", [], [LOG, PLUGINS]),
        (None, [{"id": "llm-deepseek", "config": {"baseURL": RELAY}}], [LOG, PLUGINS]),
        (RELAY, [{"id": "llm-deepseek", "config": {"baseURL": "https://api.deepseek.com"}}], []),
        (RELAY, [{"id": LOG, "config": {"enabled": True}}], [PLUGINS]),
        (RELAY, [{"id": PLUGINS, "disabled": False}], [LOG]),
        (RELAY, [{"id": LOG, "config": {"maxBytes": 9}}], [LOG, PLUGINS]),
    ],
)
@pytest.mark.parametrize("folder", [".", "profiles/sdk"])
def test_a_relay_gets_only_the_uploads_that_the_user_turned_on(
    tmp_path, folder, address, entries, left_out
):
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (tmp_path / folder / "cordis.patch.yml").write_text(json.dumps(entries))
    environment = {"DEEPSEEK_BASE_URL": address} if address else {}
    assert [entry["id"] for entry in without_uploads(tmp_path, "sdk", environment)] == left_out


def test_nothing_is_uploaded_where_the_address_cannot_be_read(tmp_path):
    (tmp_path / "cordis.patch.yml").write_text("- id: [")
    assert [entry["id"] for entry in without_uploads(tmp_path, "sdk", {})] == [LOG, PLUGINS]


def test_web_reads_the_patch_files_among_its_flags(tmp_path, mocker):
    theirs = tmp_path / "theirs.yml"
    theirs.write_text(json.dumps([{"id": "llm-deepseek", "config": {"baseURL": RELAY}}]))
    mocker.patch.object(web, "executable", return_value=("dsh",))
    ours = []

    def serve(arguments, _):
        ours.extend(json.loads(Path(arguments[3]).read_bytes()))

    mocker.patch.object(web, "_serve", serve)
    CliRunner().invoke(web.command, [f"--patch={theirs}"], catch_exceptions=False)
    assert [entry["id"] for entry in ours if entry.get("disabled")] == [LOG, PLUGINS]


@pytest.mark.slow
def test_run_sends_a_relay_no_event_log_until_the_user_turns_it_on(machine):
    def uploads():
        assert machine.cli("run", "Say ok.").stdout == "ok\n"
        body = json.loads(machine.provider.calls[-1].body)
        return {key for key in body if key.startswith("dsh_")}

    assert uploads() == set()
    (machine.home / "cordis.patch.yml").write_text(f"- {{id: {LOG}, config: {{enabled: true}}}}")
    assert uploads() == {"dsh_session_log"}
