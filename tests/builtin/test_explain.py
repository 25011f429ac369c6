"""`dsh-hooks explain`."""

import json

import pytest
from click.testing import CliRunner

from dsh_hooks.cli import main

THROTTLE = 'HTTP/1.1 429 Too Many Requests\r\nRetry-After: 27\r\n\r\n{"error": "请求过于频繁"}'
OVERSIZED = 'HTTP/2 429 \n\n{"error": {"message": "TPM: Limit 500, Requested 900"}}'
BUSY_PLUGIN = """
from pathlib import Path
from dsh_hooks import Defer, hookimpl

async def act(*_):
    Path("acted").touch()

@hookimpl
def agent_request_error(context):
    print("noise")
    context.spawn(act)
    return Defer(act, "page the operator")
"""


def explain(given, *arguments):
    return CliRunner().invoke(main, ["explain", *arguments], input=given)


def as_json(given, *arguments):
    return json.loads(explain(given, "--json", *arguments).stdout)


@pytest.mark.parametrize(
    "given",
    [
        THROTTLE,
        THROTTLE.replace("\r\n", "\n"),
        THROTTLE.replace("HTTP/1.1 429 Too Many Requests", "HTTP/2 429 ").replace("Retry", "retry"),
        "\n  " + THROTTLE.replace(" ", "\xa0").replace("\n", ""),
        THROTTLE.replace("Retry-After", "\x1b[1mRetry-After\x1b[0m"),
        "HTTP/1.1 100 Continue\r\n\r\n" + THROTTLE,
        "HTTP/1.0 200 Connection established\r\nVia: proxy\r\n\r\n" + THROTTLE,
        "HTTP/1.1 307 Moved\r\nLocation: /v2\r\nRetry-After: 1\r\n\r\n" + THROTTLE,
        THROTTLE.encode("utf-8-sig"),
        THROTTLE.encode("utf-16"),
        THROTTLE.encode("gbk"),
        THROTTLE.partition("\r\n\r\n")[0],
    ],
)
def test_a_response_reads_the_same_however_curl_printed_it(given):
    reading = as_json(given)
    assert (reading["code"], reading["retryAfterMs"]) == ("RATE_LIMIT", 27_000)
    assert reading["oversized"] is False


def test_every_plugin_is_asked_even_behind_one_that_answers():
    chain = as_json("HTTP/1.1 503\nRetry-After: 2\n\n")["chain"]
    assert [(each["plugin"], each["action"], each["reached"]) for each in chain] == [
        ("watchdog", "pass", True),
        ("migrate-on-429", "pass", True),
        ("provider-policy", "retry", True),
        ("reconnect", "retry", False),
    ]
    assert chain[-1]["delayMs"] == 2000


def test_the_text_shows_the_reading_and_its_evidence_and_is_safe_to_print():
    shown = explain(OVERSIZED.replace("TPM", "\\u001b[2J sk-abcdefgh12345678 TPM")).stdout
    assert "RATE_LIMIT" in shown and "500 tokens per 60 s" in shown and "can never fit" in shown
    assert "\x1b" not in shown and "abcdefgh" not in shown


def test_a_stream_is_explained_only_if_it_holds_an_error():
    stream = 'HTTP/2 200\n\ndata: {"choices": []}\n\n'
    assert as_json(stream)["code"] is None
    assert as_json(stream + 'data: {"error": "Insufficient Balance"}\n\n')["code"] == "QUOTA"


@pytest.mark.parametrize("given", [b"", b'{"error": "x"}', b"\xff\x00\x01", b"HTTP/1.1 OK\n\n"])
def test_input_that_is_no_response_gets_a_clear_error(given):
    result = explain(given, "--json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "not an HTTP response" in result.stderr and "curl -i" in result.stderr


def test_the_command_uses_the_users_rules_and_starts_nothing(machine):
    rule = {"status": 429, "provider": "mine", "readAs": "CONTEXT_WINDOW_EXCEEDED"}
    (machine.home / "classifier.json").write_text(json.dumps({"rules": [rule]}))
    (machine.cwd / "response.txt").write_text(OVERSIZED)
    machine.add_plugin("busy", BUSY_PLUGIN)
    before = [*machine.home.rglob("*"), *machine.cwd.rglob("*")]

    done = machine.cli("explain", "--json", "--provider", "mine", "response.txt")

    reading = json.loads(done.stdout)
    assert (reading["code"], reading["evidence"][0]) == ("CONTEXT_WINDOW_EXCEEDED", "your rule 1")
    deferred = {each["plugin"]: each for each in reading["chain"] if each["action"] == "defer"}
    assert deferred.keys() == {"migrate-on-429", "busy"}
    assert deferred["busy"]["summary"] == "page the operator"
    assert done.stderr == "dsh-hooks: plugin busy printed: noise\n"
    assert [*machine.home.rglob("*"), *machine.cwd.rglob("*")] == before
