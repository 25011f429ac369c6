"""Real transcripts replayed under a token limit, with and without `trimWhenThrottled`.

`python tests/benchmarks throttled FOLDER`. It runs in memory, on the virtual clock.
"""

import tempfile
from collections import deque
from pathlib import Path
from statistics import mean

from dsh_hooks import RetryPolicy
from dsh_hooks.testing import Answer, SlidingWindow, TokenBucket, ToolCall
from dsh_hooks.testing.rig import MemoryRig
from replay import steps_of, transcripts
from support import ALL

TOKENS_A_MINUTE = 150_000
SECONDS_A_STEP = 5
LONG_TRANSCRIPT_BYTES = 300_000
LIMITS = {
    "announced bucket": lambda: TokenBucket(TOKENS_A_MINUTE, announce=True),
    "hidden window": lambda: SlidingWindow(TOKENS_A_MINUTE),
}
PEERS = {
    "always": ((), RetryPolicy("always")),
    "backoff": (("reconnect",), RetryPolicy()),
    "paced": (ALL, RetryPolicy()),
}


def play(entries, limit, plugins, policy, trim=False):
    """The minutes that the whole transcript takes, and what the model saw at each step."""
    steps, seen = deque(steps_of(entries)), []
    results = deque(made["result"] for each in steps for made in each["calls"])

    def model(call):
        if not call.working or not steps or steps[0]["said"]:
            return Answer("ok")
        now = steps.popleft()
        seen.append(call.conversation)
        tools = tuple(ToolCall(made["name"], made["arguments"]) for made in now["calls"])
        return Answer(now["text"] or ("" if tools else "ok"), tools)

    async def run_tool(tool):
        return results.popleft()

    with tempfile.TemporaryDirectory() as folder:
        rig = MemoryRig(Path(folder))
        rig.provider.model, rig.provider.limit = model, limit
        rig.provider.latency = lambda call: SECONDS_A_STEP
        rig.provider.keep_text, rig.provider.max_requests = False, 50_000
        settings = {"migrate-on-429": {"trimWhenThrottled": True}} if trim else {}
        rig.start(*plugins, settings=settings, policy=policy).harness.run_tool = run_tool
        began, session = rig.clock.now(), None
        while steps:
            words, steps[0]["said"] = "\n\n".join(steps[0]["said"]) or "continue", []
            session = rig.wait(rig.follow(rig.send(words, session)))
        minutes = (rig.clock.now() - began) / 60
        rig.close()
    return minutes, seen


def needs_kept(needs, entries, cwd, seen):
    shares = []
    for cut in needs.cuts(entries, 100_800, [tenth / 10 for tenth in range(11)]):
        if wanted := needs.needs(entries, cut, cwd):
            steps = sum(entry["kind"] == "assistant" for entry in entries[:cut])
            shares.append(needs.share(wanted, seen[steps], cwd))
    return mean(shares)


def main():
    needs, recorded = transcripts()
    for name, cwd, entries in recorded:
        if sum(needs.size(needs.body(entry)) for entry in entries) < LONG_TRANSCRIPT_BYTES:
            continue
        for kind, limit in LIMITS.items():
            peers = {peer: play(entries, limit(), *how)[0] for peer, how in PEERS.items()}
            best = min(peers, key=peers.get)
            ours, seen = play(entries, limit(), ALL, RetryPolicy(), trim=True)
            kept = needs_kept(needs, entries, cwd, seen)
            print(
                f"{name}, {kind}: {ours:.0f} min against {peers[best]:.0f} ({best}), "
                f"{peers[best] / ours:.1f}x; needs kept: {kept:.0%}",
                flush=True,
            )
