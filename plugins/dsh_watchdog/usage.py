"""Which routes report usage, so that an answer without any stands out."""

from collections import defaultdict, deque

from dsh_hooks import AnswerSample

REMEMBERED = 10
# A provider that counts roughly may report no tokens for "ok".
SHORT_ANSWER = 16
SENTENCE_ENDS = tuple(".!?。！？`*)）|")


class UsageHabits:
    """Behind a relay that pools accounts, some answers may never have usage."""

    def __init__(self) -> None:
        self._reported: defaultdict[str, deque[bool]] = defaultdict(
            lambda: deque(maxlen=REMEMBERED)
        )

    def add(self, route: str, input_tokens: int | None, output_tokens: int | None) -> None:
        self._reported[route].append(bool(input_tokens and output_tokens))

    def is_missing(self, route: str, answer: AnswerSample) -> bool:
        if answer.output_tokens or (answer.input_tokens and answer.output.length < SHORT_ANSWER):
            return False
        reported = self._reported[route]
        return sum(reported) > 0.75 * len(reported)


def looks_whole(text: str) -> bool:
    return text.rstrip().endswith(SENTENCE_ENDS) and text.count("```") % 2 == 0
