"""Experiments for a harness that can only send a plain prompt."""

from collections.abc import Sequence

from dsh_hooks.model.experiments import EXPERIMENT_MARK, NOTICES, PADDING, Item, Variant
from dsh_hooks.model.harness import Entry

BYTES_PER_TOKEN = 4


def items_of(entries: Sequence[Entry]) -> list[Item]:
    """The user's messages and the tool results. Either can only be withheld whole."""
    tools = {entry.id: entry.text for entry in entries if entry.kind == "call"}
    return [
        Item(entry.id, "result", ("content",), tools.get(entry.id, ""), entry.id)
        if entry.kind == "result"
        else Item(entry.id, "user", ("content",))
        for entry in entries
        if entry.kind in ("user", "result")
    ]


def prompt_for(variant: Variant, entries: Sequence[Entry], tokens: int, fixed: int) -> str:
    """The conversation as text, padded to stand for a request of `tokens`, `fixed` at least."""
    if variant.padded_to is not None:
        entries, tokens = (), max(variant.padded_to, fixed)
    text = "\n".join(
        NOTICES["content"]
        if entry.id in variant.mends and entry.kind != "call"
        else " ".join([entry.text, *entry.arguments.values()])
        for entry in entries
    )
    ending = f"\n{EXPERIMENT_MARK} Say ok."
    missing = max(0, (tokens - 1) * BYTES_PER_TOKEN - len((text + ending).encode(errors="replace")))
    return text + (PADDING * (missing // len(PADDING) + 1))[:missing] + ending
