"""`dsh-hooks explain`."""

import asyncio
import json
import re
from collections import Counter
from datetime import timedelta
from typing import Any, BinaryIO

import click

from dsh_hooks.builtin.classifier.report import read_stream
from dsh_hooks.cli.offline import offline_host
from dsh_hooks.dsh.harness import DEFAULT_PROVIDER
from dsh_hooks.dsh.runtime import DEFAULT_MODEL
from dsh_hooks.host.host import Host
from dsh_hooks.model.decisions import Defer, Retry, Stop
from dsh_hooks.model.secrets import redact
from dsh_hooks.model.text import printable
from dsh_hooks.model.values import Attempts, Failure, Request, Response, RetryPolicy, Session

MAX_INPUT_BYTES = 128 * 1024 * 1024
HOOK = "agent_request_error"
_HEAD = re.compile(
    r"\s*+HTTP/\d(?:\.\d)?[^\S\n]+([1-5]\d\d)\b.*\n?((?:[ \t]*+[\w.-]++[ \t]*+:.*\n?)*+)",
    re.IGNORECASE,
)


def parse_response(text: str) -> Response:
    """The last response: curl also prints `100 Continue`, a proxy's answer and redirects."""
    text = click.unstyle(text).replace("\r\n", "\n").replace("\r", "\n")
    head = _HEAD.match(text)
    if head is None:
        start = printable(redact(text.lstrip()[:1000]), 60)
        found = f'it starts with "{start}"' if start else "it is empty"
        raise click.ClickException(
            f"the input is not an HTTP response: {found}. Expected a status line such as "
            '"HTTP/1.1 429", the headers, an empty line and the body, as `curl -i` prints them.'
        )
    while later := _HEAD.match(text, head.end()):
        head = later
    lines = (line.partition(":") for line in head[2].split("\n") if line)
    headers = {name.strip().lower(): value.strip() for name, _, value in lines}
    return Response(int(head[1]), headers, text[head.end() :].lstrip())


async def ask_each(host: Host, failure: Failure, provider: str) -> list[dict[str, Any]]:
    """Every plugin's own answer to a session's first failure. Nothing that they start is run."""
    session = Session("explain")
    arguments = {
        "failure": failure,
        "request": Request("explain", session, provider, DEFAULT_MODEL, turn=1, step=1),
        "session": session,
        "retries": Counter[str](),
        "policy": RetryPolicy(),
        "attempts": Attempts(alike_since=host.clock.now(), route_worked=True),
    }
    answers, reached = [], True
    for impl in host.plugins.manager.chain(HOOK):
        if impl.is_wrapper:
            action = {"action": "wrap", "summary": "see the others' answer, and may change it"}
        else:
            action = _action(impl.ask(arguments))
            host.plugins.active[impl.plugin].close()
        answers.append({"plugin": impl.plugin, "reached": reached, **action})
        reached = reached and action["action"] not in ("retry", "stop")
    return answers


def _action(answer: object) -> dict[str, Any]:
    if isinstance(answer, Retry):
        most = f", at most {answer.max_retries} times" if answer.max_retries else ""
        summary = f"retry in {_span(answer.delay)}{most}"
        return {"action": "retry", "delayMs": round(answer.delay * 1000), "summary": summary}
    if isinstance(answer, Stop):
        return {"action": "stop", "summary": f"stop: {redact(answer.reason)}"}
    if isinstance(answer, Defer):
        return {"action": "defer", "summary": answer.purpose or "decide after work of its own"}
    return {"action": "pass", "summary": "pass"}


def _span(seconds: float) -> str:
    return f"{round(seconds, 3):g} s" if seconds < 600 else str(timedelta(seconds=round(seconds)))


def _as_json(failure: Failure, status: int, chain: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "code": failure.code,
        "retryAfterMs": failure.retry_after and max(1, round(failure.retry_after * 1000)),
        "oversized": failure.oversized,
        "status": status,
        "message": failure.message,
        "limit": failure.limit,
        "requested": failure.requested,
        "used": failure.used,
        "unit": failure.unit,
        "windowMs": failure.window and round(failure.window * 1000),
        "evidence": list(failure.evidence),
        "chain": chain,
    }


def _show(failure: Failure, status: int, chain: list[dict[str, Any]]) -> None:
    limit = [failure.limit, failure.unit, failure.window and f"per {_span(failure.window)}"]
    facts = {
        "Response": f"HTTP {status} {failure.message}",
        "Read as": failure.code,
        "Wait": _span(failure.retry_after) if failure.retry_after else "none that can be believed",
        "Limit": failure.limit is not None and " ".join(str(x) for x in limit if x is not None),
        "Requested": failure.requested,
        "Oversized": failure.oversized and "yes: this request alone exceeds the rate limit",
    }
    for label, value in facts.items():
        if value:
            click.echo(f"{click.style(f'{label:<10}', bold=True)} {printable(str(value))}")
    click.secho("\nEvidence", bold=True)
    for line in failure.evidence or ["none, so dsh's own code would stand"]:
        click.echo(f"  {printable(line)}")
    click.secho("\nAt a session's first failure, each plugin would", bold=True)
    width = max((len(answer["plugin"]) for answer in chain), default=0)
    for position, answer in enumerate(chain, 1):
        note = "" if answer["reached"] else " (once those above pass)"
        line = f"{position}. {answer['plugin']:<{width}}  {answer['summary']}"
        click.echo(f"  {printable(line)}{note * (answer['action'] != 'pass')}")
    if all(answer["action"] == "pass" for answer in chain):
        click.echo("  Nobody retries, so the turn ends with this error unless dsh can mend it.")


@click.command("explain")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
@click.option(
    "--provider",
    default=DEFAULT_PROVIDER,
    show_default=True,
    help="The provider that answered, for rules and plugins that name one.",
)
def command(file: BinaryIO, as_json: bool, provider: str) -> None:
    """Show how an HTTP response is read, and what each plugin would do about it.

    FILE holds the response as `curl -i` prints it; the default is standard input.
    """
    if file.isatty():
        click.echo("Paste the response, then press Ctrl-D (Ctrl-Z on Windows).", err=True)
    data = file.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        raise click.ClickException(f"the input is larger than {MAX_INPUT_BYTES // 2**20} MB")
    response = parse_response(data.decode(json.detect_encoding(data), errors="replace"))
    status = response.status
    if status < 300 and read_stream(response.body) is None:
        healthy = {"code": None, "retryAfterMs": None, "oversized": False, "status": status}
        click.echo(json.dumps(healthy, indent=2) if as_json else f"HTTP {status}, with no error.")
        return
    with offline_host() as host:
        # These are dsh's codes for an error that it knows nothing about.
        unread = Failure("SERVER") if status < 300 else Failure(f"HTTP_{status}", status=status)
        failure = host.classify_failure(unread, response, provider)
        chain = asyncio.run(ask_each(host, failure, provider))
    if as_json:
        click.echo(json.dumps(_as_json(failure, status, chain), indent=2))
    else:
        _show(failure, status, chain)
