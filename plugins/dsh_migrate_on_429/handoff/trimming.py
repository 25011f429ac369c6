"""Making room in a session by shortening its tool results in place."""

import asyncio
from collections.abc import Mapping
from typing import Any

from dsh_hooks import Context, Request, bilingual
from dsh_migrate_on_429.handoff.fading import Fading
from dsh_migrate_on_429.handoff.items import Item, results_of_calls
from dsh_migrate_on_429.handoff.lines import Line, excerpt
from dsh_migrate_on_429.handoff.pins import pin
from dsh_migrate_on_429.handoff.story import Stories, Story
from dsh_migrate_on_429.sizing import BYTES_PER_TOKEN, MARGIN

SMALL_RESULT = 300
"""One of at most so many bytes is left as it is."""
POINTER_BYTES = 90
FOLDER_BYTES = 300
NEWEST_SHARE = 1 / 5
"""The part of a trimmed history that the newest results, as yet unseen, must be able to keep."""


async def trim(
    context: Context[Any], stories: Stories, request: Request, most: int, wanted: int
) -> bool:
    """Bring a session's next request down to about `wanted` tokens, and to `most` at the worst.

    If shorter results cannot do that, nothing is changed. Says whether it was done.
    """
    session_id = request.session.id
    shown = await context.harness.shown_results(session_id)
    least, best = (int(request.tokens - to * MARGIN) * BYTES_PER_TOKEN for to in (most, wanted))
    if least <= 0 or _spare(shown) < least:
        return False
    room = (most - request.tokens + request.history_tokens) * BYTES_PER_TOKEN
    story = await stories.read(session_id, request.history_tokens * BYTES_PER_TOKEN)
    for_newest = int(room * NEWEST_SHARE)
    texts = await asyncio.to_thread(shorter_results, story, shown, least, best, for_newest)
    if not texts:
        return False
    await context.harness.rewrite_results(session_id, texts)
    stories.finish_archives()
    saved = sum(shown[at] - _cost(text) for at, text in texts.items()) // BYTES_PER_TOKEN
    told = bilingual(
        "Shortened tool results ({count}): a request of about {before:,} tokens is now {after:,}",
        "已缩短 {count} 条工具结果，请求从约 {before:,} token 降至 {after:,} token",
        count=len(texts),
        before=round(request.tokens, -2),
        after=round(request.tokens - saved, -2),
    )
    await context.host.report_remedy(session_id, "trim", told)
    return True


def _spare(shown: Mapping[int, int]) -> int:
    """The bytes that would be saved if a pointer were all that is left of each result."""
    return sum(now - POINTER_BYTES for now in shown.values() if now > SMALL_RESULT) - FOLDER_BYTES


def _cost(text: str) -> int:
    """As requests are measured: quotes and line breaks take two bytes there."""
    return len(text.encode(errors="replace")) + sum(map(text.count, '\n"\\\t')) + 30


def _pointer(item: Item | None, story: Story) -> str:
    if story.archive is None:
        return "[shortened to save room]"
    if item is None:
        return "[left out; see the archive]"
    return f"[shortened; whole in archive file {item.file} from line {item.line}]"


def shorter_results(
    story: Story, shown: Mapping[int, int], least: int, wanted: int, for_newest: int
) -> dict[int, str]:
    """New texts for results, by position, that save up to `wanted` bytes.

    It gives none if that cannot save `least` and still leave the newest results, which the model
    has yet to see, `for_newest` bytes. `shown` is what `Harness.shown_results` gave.
    """
    large = {position: now for position, now in shown.items() if now > SMALL_RESULT}
    positions = {call: result.position for call, result in results_of_calls(story.entries).items()}
    session, first = len(story.digest.sessions), min(shown, default=0)
    start = min((call for call, result in positions.items() if result >= first), default=0)
    items = [item for item in story.items if item.kind == "user" or item.order >= (session, start)]
    results = {
        at: positions[item.position]
        for at, item in enumerate(items)
        if item.kind == "result" and positions.get(item.position) in large
    }
    last_answer = max((e.position for e in story.entries if e.kind == "assistant"), default=0)
    newest = min(for_newest, sum(now for position, now in large.items() if position > last_answer))
    spare = _spare(shown)
    if spare - newest < least:
        return {}
    room = min(spare - least, max(spare - wanted, newest + for_newest))

    fading = Fading(items, story.state.cwd, whole=set(range(len(items))) - results.keys())
    used = fading.choose(newest, [at for at in results if results[at] > last_answer])
    used += pin(fading, room - used)
    fading.choose(room - used)

    def texts_of(lines: list[Line]) -> dict[int, str]:
        chosen, texts = set(lines), dict.fromkeys(large, _pointer(None, story))
        for at, position in results.items():
            rows, whole = excerpt(fading.lines[at], chosen)
            texts[position] = "\n".join([*rows, _pointer(items[at], story)])
            if whole and position > last_answer:
                del texts[position]
        texts = {at: text for at, text in texts.items() if _cost(text) < large[at]}
        if texts and story.archive:
            texts[max(texts)] += f"\n[The archive is the folder {story.archive}. Grep there.]"
        return texts

    lines = fading.taken
    while True:
        texts = texts_of(lines)
        if sum(large[at] - _cost(text) for at, text in texts.items()) >= spare - room:
            return texts
        if not lines:
            return {}
        lines = lines[: int(len(lines) * 0.96)]
