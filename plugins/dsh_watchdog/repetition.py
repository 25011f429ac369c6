"""Measures how much of the end of a text only repeats what came before."""

import re
from collections import Counter

PROBE_LENGTH = 64
FEWEST_COPIES = 4
COUNTING_SAMPLE = 4000
MOST_NUMBERS = 12
_NUMBER = r"[0-9]{1,18}"
_SENTENCE_END = r"\n+|(?<=[.!?]) +|(?<=[。！？])"


def repeated_length(text: str, *, prose: bool) -> int:
    """The length of the repetition that `text` ends with, or 0.

    That is one passage over and over or, in `prose`, the same few sentences in any order.
    A table or a list whose rows differ at all is neither.
    """
    return max(_periodic_length(text), _reshuffled_length(text) if prose else 0)


def only_counts(text: str) -> bool:
    """Whether `text` ends in one passage over and over, but for numbers that go in even steps."""
    text = text[-COUNTING_SAMPLE:]
    # Either end may be in the middle of a number.
    numbers = [int(digits) for digits in re.findall(_NUMBER, text)[1:-1]]
    most_in_a_passage = min(MOST_NUMBERS, len(numbers) // FEWEST_COPIES)
    for apart in range(1, most_in_a_passage + 1):
        triples = zip(numbers, numbers[apart:], numbers[2 * apart :], strict=False)
        if all(second - first == third - second for first, second, third in triples):
            words = re.sub(_NUMBER, "0", text)
            return _periodic_length(words) >= 0.9 * len(words)
    return False


def _periodic_length(text: str) -> int:
    probe, longest = text[-PROBE_LENGTH:], 0
    found = text.rfind(probe, 0, len(text) - 1)
    # The probe may also occur within one copy, so the nearest match is not always the period.
    for _ in range(8):
        period = len(text) - len(probe) - found
        if found < 0 or period * FEWEST_COPIES > len(text):
            break
        length = period + _common_ending(text, text[:-period])
        if length >= period * FEWEST_COPIES:
            longest = max(longest, length)
        found = text.rfind(probe, 0, found + len(probe) - 1)
    return longest


def _common_ending(one: str, other: str) -> int:
    """Found by bisection, since comparing slices is far quicker than comparing characters."""
    low, high = 0, len(other)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one.endswith(other[-middle:]) else (low, middle - 1)
    return low


def _reshuffled_length(text: str) -> int:
    # A quick look first: ordinary text has something new in its last few sentences.
    recent = re.split(_SENTENCE_END, text[-400:])[1:-1]
    if not recent or any(text.count(sentence) < FEWEST_COPIES for sentence in recent):
        return 0
    sentences = re.split(_SENTENCE_END, text)[:-1]
    copies = Counter(sentences)
    start = len(text)
    for sentence in reversed(sentences):
        # Rows of digits or signs are data, of which few kinds in any order are normal.
        if copies[sentence] < FEWEST_COPIES or _is_data(sentence):
            break
        start = text.rfind(sentence, 0, start)
    return len(text) - start


def _is_data(sentence: str) -> bool:
    return "|" in sentence or sum(map(str.isalpha, sentence)) * 2 < len(sentence.strip())
