import json
from hashlib import sha256

import pytest

from dsh_hooks.dsh.accounts import Accounts
from dsh_hooks.testing import Status, provider_rows
from support import status

OFFICIAL = "deepseek-official"


def seen(origin, key):
    accounts = Accounts(OFFICIAL)
    accounts.saw(OFFICIAL, {"origin": origin, "keyDigest": sha256(key.encode()).hexdigest()})
    return accounts.label(OFFICIAL)


def test_the_environment_gives_the_label_unless_a_request_shows_otherwise(monkeypatch):
    monkeypatch.setenv("DEEPSEEK_BASE_URL", "http://127.0.0.1:81/relay/")
    monkeypatch.setenv("DEEPSEEK_API_KEY", "one")
    stored_by_0_1_0 = sha256(b"http://127.0.0.1:81/relayone").hexdigest()[:8]
    assert Accounts(OFFICIAL).label(OFFICIAL) == seen("http://127.0.0.1:81", "one")
    assert Accounts(OFFICIAL).label(OFFICIAL) == stored_by_0_1_0
    others = {seen("http://127.0.0.1:8", "one"), seen("http://127.0.0.1:81", "two")}
    assert len(others | {stored_by_0_1_0}) == 3


@pytest.mark.slow
@pytest.mark.parametrize("route", [(), ("--provider", "relay", "--model", "relay-model")])
def test_stored_keys_are_told_apart_and_never_stored_by_us(machine, route):
    (machine.home / "cordis.patch.yml").write_text(json.dumps(provider_rows(machine.url)))
    del machine.environment["DEEPSEEK_API_KEY"]
    credentials, output = machine.home / ".credentials.yaml", ""
    for key in ("first-stored-key", "second-stored-key", "first-stored-key"):
        credentials.write_text(json.dumps({"version": 1, "refs": {"DEEPSEEK_API_KEY": key}}))
        credentials.chmod(0o600)
        machine.provider.key = key
        machine.provider.script(Status(429))
        done = machine.cli("run", *route, "Say ok.")
        assert done.returncode == 0
        output += done.stdout + done.stderr
    assert len({each["account"] for each in json.loads(status("--json").stdout)["routes"]}) == 2
    store = (machine.home / "dsh-hooks-coordinator.sqlite").read_bytes()
    assert b"stored-key" not in store + output.encode()
