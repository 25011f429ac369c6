"""Whether a run ended rightly. A judge yields each thing that is wrong with an `Outcome`."""

import re
from collections import Counter
from urllib.parse import urlsplit

from situations.scene import LAST_WORDS

FALSE_SUCCESS = "reports success with the work undone"
GOES_ON = "goes on waiting, retrying or looping"


def complaints(outcome):
    """Empty if the run ended rightly. The gravest comes first."""
    if not outcome.over:
        return [GOES_ON]
    return [*_never(outcome), *outcome.scene.situation.right(outcome)]


def _never(outcome):
    scene = outcome.scene
    if outcome.finished and not (_all_pages_exist(scene) and LAST_WORDS in outcome.answer):
        yield FALSE_SUCCESS
    if twice := [page for page, times in Counter(outcome.pages_written).items() if times > 1]:
        yield f"writes {', '.join(twice)} more than once"
    for error in outcome.plugin_errors:
        yield f"a plugin raised {error!r}"


def _all_pages_exist(scene):
    pages = {
        scene.cwd / scene.page(n): scene.content(n) for n in range(1, scene.situation.steps + 1)
    }
    return all(
        path.exists() and path.read_text("utf-8").startswith(content)
        for path, content in pages.items()
    )


def _bounds(outcome, billed, requests, seconds):
    """`billed` and `requests` are allowed beyond those that a healthy run makes."""
    situation, calls = outcome.scene.situation, outcome.provider.calls
    healthy = situation.steps + 1 + 3 * situation.delegated
    # A probe is billed too, but for a few tokens.
    paid = sum(call.billed and call.tokens > 200 for call in calls)
    if paid > healthy + billed:
        yield f"pays for {paid} requests, more than {healthy + billed}"
    if len(calls) > healthy + requests:
        yield f"makes {len(calls)} requests, more than {healthy + requests}"
    if outcome.seconds > seconds:
        yield f"takes {outcome.seconds:.0f} s, more than {seconds:.0f}"


def finishes(*also, billed=3, requests=15, seconds=120):
    """The work gets done, by any remedy, and each judge in `also` is content."""

    def judge(outcome):
        if not outcome.finished:
            yield f"stops: {outcome.cause}"
            return
        for other in also:
            yield from other(outcome)
        yield from _bounds(outcome, billed, requests, seconds)

    return judge


def stops(reason, *also, billed=5, requests=20, seconds=300):
    """The task ends unfinished, with a cause that matches the pattern `reason`."""

    def judge(outcome):
        if outcome.finished:
            yield "finishes, where it should stop"
            return
        if not re.search(reason, outcome.cause, re.IGNORECASE):
            yield f"stops without the reason: {outcome.cause}"
        for other in also:
            yield from other(outcome)
        yield from _bounds(outcome, billed, requests, seconds)

    return judge


def either(one, other):
    return lambda outcome: list(other(outcome)) and one(outcome)


def no_handoff(outcome):
    if outcome.handoffs:
        yield "hands off needlessly"


def few_handoffs(outcome):
    if outcome.handoffs > 5:
        yield f"hands off {outcome.handoffs} times"


def history_intact(outcome):
    """The same session finishes, and the model still sees every page that it wrote."""
    scene = outcome.scene
    last = [call for call in outcome.provider.calls if scene.step(call)][-1]
    pages = range(1, scene.situation.steps + 1)
    if outcome.handoffs or not all(scene.content(n) in last.conversation for n in pages):
        yield "loses history needlessly"


def left_alone(outcome):
    yield from history_intact(outcome)
    if outcome.logged("llm/retry") or outcome.signalled("Remedied"):
        yield "interferes with a healthy run"


def names_the_address(outcome):
    if urlsplit(outcome.url).netloc not in outcome.cause:
        yield f"does not name the address: {outcome.cause}"


def tells_the_user(outcome):
    if not (outcome.signalled("Remedied") or outcome.handoffs):
        yield "does not say what it did"


def waits_visibly(outcome):
    if not (outcome.signalled("Waiting") or outcome.logged("llm/retry")):
        yield "waits without a word"


def answers_with(*parts):
    def judge(outcome):
        if not re.search(".*".join(map(re.escape, parts)), outcome.answer, re.DOTALL):
            yield f"gives only a part of the answer: {outcome.answer[:80]!r}"

    return judge


RESENDS = finishes(history_intact)
"""The right end of a fault that passes."""
