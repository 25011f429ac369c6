"""Our plugins beside four other policies, on limits and in an outage. It redraws the chart."""

from pathlib import Path
from random import Random
from statistics import fmean

from fleet import Work, contenders, floor, run

from dsh_hooks.testing import (
    ConcurrencyLimit,
    FixedWindow,
    Limit,
    SlidingWindow,
    Status,
    TokenBucket,
)

OURS = "dsh-hooks"
# None of these seeds is used by the tests, or was used to choose a constant.
SEEDS = range(1001, 1004)
OUTAGE_SEEDS = range(1001, 1021)
WORKS = [Work(1, 30, latency=1), Work(8, 30), Work(32, 20), Work(256, 10)]
CHART = Path(__file__).parents[2] / "docs" / "pacing.svg"

# Each limit is given for eight sessions, and grows with the square root of their number.
LIMITS = {
    "Token bucket": lambda scale: TokenBucket(150_000 * scale),
    "Token bucket, refusals charged": lambda scale: TokenBucket(150_000 * scale, charge=0.25),
    "Fixed window": lambda scale: FixedWindow(150_000 * scale),
    "Sliding window": lambda scale: SlidingWindow(150_000 * scale),
    "Requests a minute": lambda scale: SlidingWindow(round(16 * scale), unit="requests"),
    "Concurrency": lambda scale: ConcurrencyLimit(round(3 * scale)),
    "Token bucket, announced": lambda scale: TokenBucket(150_000 * scale, announce=True),
}


def measure(contender, work, make_limit):
    """The share of sessions that finish, time over the floor, and refusals a step."""
    figures = []
    for seed in SEEDS[:1] if work.sessions > 100 else SEEDS:
        limit = make_limit((work.sessions / 8) ** 0.5)
        result = run(contender, work, limit, seed)
        ratio = result.seconds / floor(result, work, limit)
        steps = len(result.accepted)
        figures.append((result.finished / work.sessions, ratio, result.refusals / steps))
    return [fmean(column) for column in zip(*figures, strict=True)]


def cell(finished, ratio, refusals):
    return f"{ratio:.2f}x, {refusals:.2f}" if finished == 1 else f"{finished:.0%} finish"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def limits():
    names, results = list(contenders()), {}
    row("Limit", "Sessions", *names, "Fewer refusals")
    row(*["---"] * (len(names) + 3))
    for case, make_limit in LIMITS.items():
        for work in WORKS:
            found = {name: measure(name, work, make_limit) for name in names}
            results[case, work.sessions] = found
            peers = [each[2] for name, each in found.items() if name != OURS and each[0] == 1]
            fewer = f"{min(peers) / found[OURS][2]:.1f}x" if peers and found[OURS][2] else "-"
            row(case, work.sessions, *(cell(*each) for each in found.values()), fewer)
    return results


def outage(work):
    row("Policy", "Finished", "Mean lag", "Worst run's mean lag", "Failed requests (most)")
    row(*["---"] * 5)
    for name in contenders():
        finished, lags, failed = [], [], []
        for seed in OUTAGE_SEEDS:
            # A length of exactly 300 s would reward whichever schedule happens to end there.
            end = 10 + Random(seed).uniform(295, 305)

            def rule(seconds, end=end):
                return Status(503) if 10 < seconds < end else None

            result = run(name, work, Limit(), seed, rule=rule)
            finished.append(result.finished / 16)
            lags += [fmean(result.lags(end))] if result.lags(end) else []
            failed.append(result.refusals)
        lag = [f"{fmean(lags):.1f} s", f"{max(lags):.1f} s"] if lags else ["-", "-"]
        row(name, f"{fmean(finished):.0%}", *lag, f"{fmean(failed):.0f} ({max(failed)})")


def draw(results, sessions=32):
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": OURS}
    figure, axes = pyplot.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    titles = ("Time over the floor", "Refusals a step (log scale)")
    styles = {"always": "s", "tenacity": "^", "pacing off": "D", OURS: "o"}
    for column, (axis, title) in enumerate(zip(axes, titles, strict=True), 1):
        for name, marker in styles.items():
            found = {case: results[case, sessions][name] for case in LIMITS}
            points = [(each[column], case) for case, each in found.items() if each[0] == 1]
            rows = [list(LIMITS).index(case) for _, case in points]
            axis.scatter([value for value, _ in points], rows, label=name, marker=marker, alpha=0.8)
        axis.set_title(title)
        axis.grid(alpha=0.3)
    axes[0].set_yticks(range(len(LIMITS)), LIMITS)
    axes[0].invert_yaxis()
    axes[1].set_xscale("log")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(f"{sessions} sessions on one limit. No mark: not all finish")
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def main():
    for failure_time in (0, 0.3):
        print(f"An outage whose failures take {failure_time} s more, at the median:")
        outage(Work(16, 10, failure_time=failure_time))
        print()
    draw(limits())
