"""What the events of a dsh session count as: the user's words, a report, a failed tool."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from dsh_hooks.model.harness import AUTOMATIC_ID_PREFIX, WITHHELD, Entry, Message

Facts = Mapping[str, Any]
"""What the bridge says of one event or message."""

USER_SOURCES = ("user", "user-question-reply")
REPORT_SOURCES = ("subagent-settled", "agent-message", "goal", "schedule", "tool-jobs")
QUESTION_TOOL = "ask_user_question"
# dsh's shells report a failed command at the end of a result that is no error.
_SHELL_FAILURE = re.compile(
    r"\[(exit code: |Command finished with exit code )-?[1-9]|\[(shell )?killed by signal"
    r"|\[timed out"
)
_VERDICT_LENGTH = 150


def queued_message(facts: Facts) -> Message:
    plain = facts["source"] == "user" and set(facts["blocks"]) <= {"text"}
    return Message(facts["text"], facts["id"], plain)


def _arguments(written: str) -> dict[str, str]:
    try:
        given = json.loads(written).items()
    except ValueError, AttributeError, RecursionError:
        return {"arguments": written}
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in given
    }


class HistoryReader:
    """Turns the pages of one session's log into entries."""

    def __init__(self) -> None:
        self._questions: set[str] = set()
        self._messages = 0

    def entries(self, page: Facts) -> list[Entry]:
        # A forked sub-agent's log begins with its parent's.
        inherited = page["inheritedEventCount"] if page.get("origin") == "subagent" else 0
        return [entry for event in page["events"] for entry in self._read(event, inherited)]

    def _read(self, event: Facts, inherited: int) -> Iterator[Entry]:
        at = event["seq"]
        match event["type"]:
            case "user/message":
                yield from self._message(event, at < inherited)
            case "assistant/message":
                yield Entry("assistant", event["text"], position=at)
            case "tool/call":
                if event["name"] == QUESTION_TOOL:
                    self._questions.add(event["id"])
                arguments = _arguments(event["text"])
                yield Entry("call", event["name"], event["id"], arguments, position=at)
            case "tool/result":
                yield from self._result(event)
            case "todo/write":
                lines = (f"- [{todo['status']}] {todo['content']}" for todo in event["todos"])
                yield Entry("todos", "\n".join(lines), position=at)
            case "compaction/summary":
                yield Entry("summary", event["text"], position=at)
            case "gap":
                yield Entry("gap", position=at)

    def _message(self, event: Facts, inherited: bool) -> Iterator[Entry]:
        first, self._messages = self._messages == 0, self._messages + 1
        ours, own = event["id"].startswith(AUTOMATIC_ID_PREFIX), event["source"] in USER_SOURCES
        text, identifier, at = event["text"], event["id"], event["seq"]
        # Only a handoff that opens the parent's log holds words that are nowhere else in it.
        if inherited and ours and not first:
            return
        if own and not inherited:
            yield Entry("automatic" if ours else "user", text, identifier, position=at)
        elif own or event["source"] in REPORT_SOURCES:
            yield Entry("report", text, identifier, position=at)

    def _result(self, event: Facts) -> Iterator[Entry]:
        error, call, text, at = event.get("error", {}), event["id"], event["text"], event["seq"]
        asked, failed = call in self._questions, event.get("isError") is True
        self._questions.discard(call)
        cut_off = error.get("name") == "AbortError" and error["code"] != "ABORTED_BEFORE_DISPATCH"
        if cut_off or error.get("code") == "TOOL_OUTCOME_UNKNOWN":
            return
        if asked and not failed:  # What the user answered to a question is the user's own words.
            yield Entry("result", "", call, position=at)
            yield Entry("user", text, call, position=at)
            return
        if event.get("rewritten", "").startswith(WITHHELD):
            text = event["rewritten"]
        failed = failed or bool(_SHELL_FAILURE.search(text[-_VERDICT_LENGTH:]))
        yield Entry("result", text, call, failed=failed, position=at)
