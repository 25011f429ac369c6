"""What a provider said, taken out of whatever it was wrapped in."""

import html
import json
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from attrs import define, field

from dsh_hooks import redact

MAX_BODY = 64 * 1024
MAX_TEXT = 4000
MAX_VALUES = 500

_PROSE = re.compile(
    r"(?:err(?:or)?|status|ret|user|localized)?(?:message|msg|description|details?|info)(?:zh|en)?"
    r"|errors?|title|raw|cause|body|failedreason"
)
_CODE = re.compile(r"(?:err(?:or)?|status|provider)?(?:code|type|name)|status|reason|quotaid")
# These repeat the request or hold the model's output, and so can say anything.
_ECHOES = {"input", "messages", "prompt", "request", "content", "delta", "output", "choices"}
_ECHOES |= {"failedgeneration", "flaggedinput", "instructions", "tools", "previouserrors"}
_SEPARATORS = re.compile(r"[_\W]")
_ESCAPE = re.compile(r"\\{1,4}u([\da-fA-F]{4})", re.ASCII)
_EVENT_STREAM = re.compile(r"^(?:data|event):", re.MULTILINE)
_MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1\s*>|\Z)|<[^<>]*>", re.IGNORECASE | re.DOTALL)
_CHALLENGE = re.compile(r"challenge-platform|cf[-_]chl|challenge-error")


@define
class Report:
    """The parts of an error that count as evidence."""

    sentences: list[str] = field(factory=list)
    codes: list[str] = field(factory=list)
    fields: dict[str, str] = field(factory=dict)
    """Every other value, by its key; the outermost wins."""
    is_json: bool = field(default=False, eq=False)
    is_challenge: bool = False
    """It is a page that asks a browser to prove itself."""

    @property
    def text(self) -> str:
        return "\n".join(self.sentences)[:MAX_TEXT]

    def say(self, text: str) -> None:
        if len(self.text) >= MAX_TEXT:
            return
        # JSON that was quoted within a sentence, or cut short, still has its escapes.
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text[: 2 * MAX_TEXT])
        # Masked before it is cut or quoted, after which a key could no longer be recognised.
        sentence = " ".join(redact(text).split())[:MAX_TEXT]
        if sentence and sentence not in self.sentences:
            self.sentences.append(sentence)


def folded(name: str) -> str:
    """A key or a code without its letter case and separators."""
    return _SEPARATORS.sub("", name).lower()


def read_error(body: str) -> Report:
    """Read a body that is known to be an error: JSON, an event stream, markup or plain text."""
    body = body[:MAX_BODY].lstrip("\ufeff \t\r\n")
    if (value := _json(body)) is not None:
        return _walk(value)
    if _EVENT_STREAM.search(body):
        return read_stream(body) or Report()
    report = Report()
    if body.startswith("<"):
        report.is_challenge = _CHALLENGE.search(body) is not None
        body = html.unescape(_MARKUP.sub(" ", body).strip()[: 2 * MAX_TEXT])
    report.say(body)
    return report


def read_stream(body: str) -> Report | None:
    """Find the error in a successful response, whose other parts are the model's own words."""
    body = body[-MAX_BODY:].lstrip("\ufeff")
    whole = _json(body)
    for name, value in _events(body) if whole is None else [("", whole)]:
        if error := value if name == "error" else _error_in(value):
            return _walk(error)
    return None


def _json(text: str) -> Any:
    try:
        # Numbers stay as they were written, so that none is too long to convert.
        return json.loads(text, parse_int=str, parse_float=str, strict=False)
    except ValueError, RecursionError:
        return None


def _events(stream: str) -> Iterator[tuple[str, Any]]:
    """The name and data of each event that could be an error, the last first."""
    for block in reversed(stream.replace("\r\n", "\n").split("\n\n")):
        if not any(word in block for word in ("rror", "code", "failed")):
            continue
        lines = [line.partition(":") for line in block.split("\n")]
        name = next((value.strip() for key, _, value in lines if key == "event"), "")
        data = [value for key, _, value in lines if key == "data"]
        # Some servers leave out the blank line between events, or the `data:` before an error.
        for text in ("\n".join(data) or block, *reversed(data)):
            if (value := _json(text)) is not None:
                yield name, value
                break
        else:
            yield name, " ".join(data)


def _error_in(event: Any) -> Any:
    event = event[0] if isinstance(event, list) and event else event
    if not isinstance(event, dict):
        return None
    if event.get("error") or "error" in (event.get("type"), event.get("object")):
        return event
    for key in ("response", "Response", "choices"):
        inner = event.get(key)
        inner = inner[0] if isinstance(inner, list) and inner else inner
        if isinstance(inner, dict) and (error := inner.get("error") or inner.get("Error")):
            return error
    status = event["base_resp"] if isinstance(event.get("base_resp"), dict) else event
    code = status.get("code") or status.get("error_code") or status.get("status_code")
    return status if code and str(code).lower() not in ("0", "200", "ok", "success") else None


def _walk(root: Any) -> Report:
    report = Report(is_json=True)
    queue: deque[tuple[str, Any]] = deque([("message", root)])
    for _ in range(MAX_VALUES):
        if not queue:
            break
        key, value = queue.popleft()
        if isinstance(value, dict):
            named = ((folded(name), each) for name, each in value.items())
            queue.extend(pair for pair in named if pair[0] not in _ECHOES)
        elif isinstance(value, list):
            queue.extend((key, each) for each in value)
        elif not isinstance(value, str):
            continue
        elif _PROSE.fullmatch(key):
            # Gateways pass the upstream's JSON on as a string.
            if isinstance(inner := _json(value), dict | list):
                queue.append((key, inner))
            else:
                report.say(value)
        elif _CODE.fullmatch(key):
            if " " in value:
                report.say(value)
            else:
                report.codes.append(value[:200])
        else:
            report.fields.setdefault(key, value[:200])
    return report
