"""`dsh-hooks config`."""

import json

import pytest
from click.testing import CliRunner

from dsh_hooks.cli import main

ORIGINAL = {
    "enabled": False,
    "quickOn": False,
    "buttonHidden": True,
    "migrateThreshold": 5,
    "windowMs": 240_000,
    "llmSummary": False,
    "continueMessage": "继续",
    "reconcileDelayMs": 1500,
    "providerBurstWindowMs": 45_000,
    "providerBurstSessions": 3,
    "providerBurstCount": 4,
    "globalCooldownMs": 90_000,
}
SECRETIVE = """
from attrs import frozen
from dsh_hooks import hookimpl, setting

@frozen
class Account:
    key: str = setting("", "Key", secret=True)

@frozen
class Settings:
    accounts: tuple[Account, ...] = setting((), "Accounts")
    token: str = setting("built-in-token", "Token", secret=True)
    window_ms: int = setting(1000, "Window")

    @token.validator
    def _check(self, _, value):
        if " " in value:
            raise ValueError(f"{value} has a space")

@hookimpl
def turn_end(): ...
"""


@pytest.fixture
def home(tmp_path):
    home = tmp_path / "dsh-home"
    home.mkdir()
    return home


def config(*arguments, status=0):
    result = CliRunner().invoke(main, ["config", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def described(name):
    return json.loads(config("get", name, "--json").stdout)


def test_each_value_names_its_source(home):
    row = "- insert:\n  - id: dsh-hooks\n    name: x.js\n    config:\n      reconnect:\n"
    (home / "cordis.patch.yml").write_text(row + "        {maxDelayMs: 5000, retryQuota: true}\n")
    config("set", "reconnect.retryQuota", "off")
    lines = [line.split()[:3] for line in config().stdout.splitlines()]
    assert ["maxDelayMs", "5000", "patch"] in lines
    assert ["retryQuota", "false", "saved"] in lines
    assert ["unknownMaxRetries", "3", "default"] in lines
    assert config("reset", "retryQuota").stdout == "reconnect.retryQuota = true (patch)\n"
    assert not (home / "reconnect.json").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_the_javascript_plugin_is_read_as_it_is(home, encoding):
    (home / "migrate-on-429.json").write_text(json.dumps(ORIGINAL, ensure_ascii=False), encoding)
    result = config("--json")
    plugins = json.loads(result.stdout)
    both = plugins["migrate-on-429"] | plugins["coordinator"]
    assert {
        key: each["value"] for key, each in both.items() if each["source"] == "saved"
    } == ORIGINAL
    assert result.stderr == ""


def test_set_and_reset_keep_the_other_keys_of_the_file(home):
    path = home / "migrate-on-429.json"
    path.write_text(json.dumps({"fromTheFuture": 1, "windowMs": 60_000}))
    config("set", "migrate-on-429.global_cooldown_ms", "7000")
    config("set", "continueMessage", "--go on")
    assert config("get", "continueMessage").stdout == "--go on\n"
    config("reset", "migrate-on-429")
    assert json.loads(path.read_text()) == {"fromTheFuture": 1, "globalCooldownMs": 7000}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("set", "migrateThreshold", "51"), "must be a whole number from 2 to 50"),
        (("set", "unknownMaxRetries", "-1"), "must be a whole number from 0 to 100"),
        (("set", "maxDelayMs", "30s"), "must be a whole number of at least 1000"),
        (("set", "retryQuota", "perhaps"), "must be true or false"),
        (("set", "reconnect.maxDelay", "5000"), "did you mean reconnect.maxDelayMs?"),
        (("set", "disabled", "reconect"), "there is no “reconect”; choose from classifier, "),
        (("set", "rules", '[{"status": 400,}]'), "not valid JSON at line 1, column 1"),
        (("set", "rules", '[{"status": 400}]'), "(readAs) is missing"),
        (("get", "nobody.enabled"), "has no settings; choose from"),
        (("list", "nobody"), "has no settings; choose from"),
        (("reset", "zzz"), "is not a setting"),
    ],
)
def test_a_bad_name_or_value_is_refused_and_nothing_changes(home, arguments, cause):
    assert cause in config(*arguments, status=1).stderr
    assert not list(home.glob("*.json"))


@pytest.mark.parametrize(("written", "used"), [("99", 50), ("NaN", 3), ('"many"', 3)])
def test_a_bad_value_in_a_file_is_named_with_the_value_used(home, written, used):
    (home / "migrate-on-429.json").write_text(f'{{"migrateThreshold": {written}}}')
    result = config("get", "migrateThreshold")
    assert result.stdout == f"{used}\n"
    assert f"migrateThreshold must be a whole number from 2 to 50; using {used}" in result.stderr


def test_a_broken_file_is_an_error_and_is_never_overwritten(home):
    path = home / "reconnect.json"
    path.write_text('{"retryQuota": true,}')
    for arguments in (
        ["list"],
        ["get", "retryQuota"],
        ["set", "retryQuota", "no"],
        ["reset", "reconnect"],
    ):
        result = config(*arguments, status=1)
        assert (result.stdout, "mend or delete it" in result.stderr) == ("", True)
    assert path.read_text() == '{"retryQuota": true,}'
    assert described("windowMs")["value"] == 180_000


def test_a_disabled_plugin_is_named_as_such(home):
    config("set", "disabled", "reconnect，coordinator")
    assert described("disabled")["value"] == ["reconnect", "coordinator"]
    assert "dsh-hooks.disabled" in config("get", "reconnect.retryQuota", status=1).stderr


def test_a_value_cannot_drive_the_terminal(home):
    shown = config("set", "continueMessage", "go\x1b[2J\u202e").stdout + config().stdout
    assert not {"\x1b", "\u202e"} & set(shown + config("get", "continueMessage").stdout)


def test_a_third_party_plugins_secret_is_never_printed(machine):
    machine.add_plugin("secretive", SECRETIVE)
    runs = [
        machine.cli("config", "set", "secretive.token", "open-sesame"),
        machine.cli("config", "set", "accounts", '[{"key": "sesame"}]'),
        machine.cli("config", "set", "token", "open sesame"),
        machine.cli("config", "list", "secretive", "--json"),
        machine.cli("config", "get", "windowMs"),
    ]
    assert [run.returncode for run in runs] == [0, 0, 1, 0, 1]
    printed = "".join(run.stdout + run.stderr for run in runs)
    assert "sesame" not in printed and "built-in-token" not in printed
    assert "choose from migrate-on-429.windowMs, secretive.windowMs" in runs[-1].stderr
