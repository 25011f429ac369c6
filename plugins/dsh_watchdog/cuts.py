"""Signs that an answer was cut off on its way, although a relay gave it a normal stop."""

import re
from collections import defaultdict, deque

from dsh_hooks import AnswerSample, Outcome, Request

REMEMBERED = 10
# A provider that counts roughly may report no tokens for "ok".
SHORT_ANSWER = 16
USUAL_DRIFT = 1.3
SENTENCE_ENDS = tuple(".!?。！？`*)）|")
_WORDS = r"(?:\b[A-Za-z']+,? ){2}"
_CANNOT_END = rf"{_WORDS}(?:the|and|or|but|because|let me|I will|I'll)\s*\Z"
_RARELY_ENDS = (
    rf"{_WORDS}(?:\w+ \w+ an?|of|to|with|for|from|into|by|that|which|is|are|will|\w+,)\s*\Z"
    r"|[\u4e00-\u9fff](?:[，、]|然后|并且|以及|因为|我将|让我)\s*\Z"
)


class UsageHabits:
    """How each route reports usage. Behind a pool of accounts, some answers may never have any."""

    def __init__(self) -> None:
        self._reported: defaultdict[str, deque[bool]] = defaultdict(
            lambda: deque(maxlen=REMEMBERED)
        )
        self._scales: dict[str, tuple[str, float]] = {}
        """For each session, its last route and that one's count of the input over our estimate."""

    def add(self, request: Request, outcome: Outcome) -> None:
        route, counted = request.route, outcome.input_tokens
        self._reported[route].append(bool(counted and outcome.output_tokens))
        if counted and request.tokens:
            self._scales[request.session.id] = route, counted / request.tokens

    def forget(self, session_id: str) -> None:
        self._scales.pop(session_id, None)

    def is_missing(self, request: Request, answer: AnswerSample) -> bool:
        if answer.output_tokens or (answer.input_tokens and answer.output.length < SHORT_ANSWER):
            return False
        reported = self._reported[request.route]
        return sum(reported) > 0.75 * len(reported)

    def is_made_up(self, request: Request, answer: AnswerSample) -> bool:
        """LiteLLM fills in its own estimate when the provider's stream ends before the usage."""
        route, scale = self._scales.get(request.session.id, ("", 0))
        if route != request.route or not (answer.input_tokens and request.tokens):
            return False
        return not 1 / USUAL_DRIFT < answer.input_tokens / request.tokens / scale < USUAL_DRIFT


def looks_whole(text: str) -> bool:
    return text.rstrip().endswith(SENTENCE_ENDS) and not _in_code(text)


def stops_mid_sentence(text: str) -> bool:
    """Whether the last word is one that no sentence ends with."""
    return re.search(_CANNOT_END, text[-120:]) is not None


def may_stop_short(text: str) -> bool:
    return _in_code(text) or re.search(_RARELY_ENDS, text[-120:]) is not None


def _in_code(text: str) -> bool:
    """Whether the last code fence is an opening one, as far as a sample can show."""
    fences = re.findall(r"(?m)^[ \t]*`{3,}(\w*)[ \t\r]*$", text)
    return len(fences) % 2 == 1 and bool(fences[-1])
