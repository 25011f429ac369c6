import json

import pytest

from dsh_hooks.dsh.uploads import UPLOAD_ROWS, without_uploads
from dsh_hooks.testing import server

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


def test_run_sends_a_relay_no_event_log_until_the_user_turns_it_on(machine, mocker):
    read_call = mocker.spy(server, "read_call")

    def uploads():
        assert machine.cli("run", "Say ok.").stdout == "ok\n"
        return {key for key in read_call.call_args.args[0] if key.startswith("dsh_")}

    assert uploads() == set()
    (machine.home / "cordis.patch.yml").write_text(f"- {{id: {LOG}, config: {{enabled: true}}}}")
    assert uploads() == {"dsh_session_log"}
