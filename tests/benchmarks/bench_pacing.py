"""Our plugins beside plain backoff, on limits and in outages. It redraws the chart."""

import json
import math
from pathlib import Path
from random import Random
from statistics import fmean, median
from typing import NamedTuple

import click

from benchmarks.fleet import Work, floor, run
from benchmarks.providers import LIMITS, STEADY, UNUSUAL
from dsh_hooks.testing import Limit, Status

OURS, PEERS = "dsh-hooks", ("always", "tenacity")
CHART = Path(__file__).parents[2] / "docs" / "pacing.svg"
PARTS = ("unusual", "outage", "steady", "32", "256")
first_seed = click.option("--first-seed", default=3001, help="The default was not used in tuning.")
cache_file = click.option("--cache", type=Path, help="A file that keeps the peers' results.")


class Figures(NamedTuple):
    seconds: float
    """Infinite if some session did not finish."""
    over_floor: float
    refusals: float
    """A step."""


class Bench:
    def __init__(self, cache):
        self._cache = cache
        self._known = json.loads(cache.read_text()) if cache and cache.exists() else {}

    def compare(self, name, make, seeds):
        """Each policy's mean figures on the case that `make(random)` gives."""
        found = {}
        for policy in (OURS, *PEERS):
            runs = [self._measure(policy, name, make, seed) for seed in seeds]
            found[policy] = Figures(*map(fmean, zip(*runs, strict=True)))
        return found

    def _measure(self, policy, name, make, seed):
        key = f"{policy} {name} {seed}"
        if key in self._known:
            return self._known[key]
        case = make(Random(seed))
        result = run(policy, case.work, case.limit, seed)
        seconds = result.seconds if result.finished == case.work.sessions else math.inf
        least = floor(result, case.work, case.binding) if case.binding else math.nan
        figures = seconds, seconds / least, result.refusals / len(result.accepted)
        if self._cache and policy != OURS:
            self._known[key] = figures
            self._cache.write_text(json.dumps(self._known))
        return figures


def against_best_peer(found):
    """Our time over the quickest peer's, and the fewest refusals of one that finishes over ours."""
    ours, peers = found[OURS], [found[name] for name in PEERS]
    fewest = min((peer.refusals for peer in peers if peer.seconds < math.inf), default=math.nan)
    time = ours.seconds / min(peer.seconds for peer in peers)
    return time, fewest / ours.refusals if ours.refusals else math.nan


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def times(ratio, digits=2):
    return "" if math.isnan(ratio) else f"{ratio:.{digits}f}x"


def table(bench, cases, seeds):
    header("Provider", *PEERS, OURS, "Over the best peer", "Over the floor", "Fewer refusals")
    results = {}
    for name, make in cases.items():
        found = results[name] = bench.compare(name, make, seeds)
        cells = [
            f"{each.seconds:.0f} s, {each.refusals:.2f}".replace("inf s", "unfinished")
            for each in map(found.get, (*PEERS, OURS))
        ]
        time, fewer = against_best_peer(found)
        row(name, *cells, times(time), times(found[OURS].over_floor), times(fewer, 1))
    return results


def outages(seeds):
    header("Failures", "Policy", "Mean lag", "Worst run's mean lag", "Failed requests")
    for kind, failure_time in (("Even", 0), ("Uneven", 0.3)):
        for policy in (*PEERS, OURS):
            lags, failed = [], []
            for seed in seeds:
                # A length of exactly 300 s would reward whichever schedule happens to end there.
                end = 10 + Random(seed).uniform(295, 305)

                def rule(seconds, end=end):
                    return Status(503) if 10 < seconds < end else None

                work = Work(16, 10, failure_time=failure_time)
                result = run(policy, work, Limit(), seed, rule=rule)
                assert result.finished == work.sessions
                lags.append(fmean(result.lags(end)))
                failed.append(result.refusals)
            row(kind, policy, f"{fmean(lags):.1f} s", f"{max(lags):.1f} s", f"{fmean(failed):.0f}")


def draw(results):
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": OURS}
    figure, axes = pyplot.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    columns = {"over_floor": "Time over the floor", "refusals": "Refusals a step (log scale)"}
    for axis, (column, title) in zip(axes, columns.items(), strict=True):
        for policy, marker in zip((*PEERS, OURS), "s^o", strict=True):
            found = [results[f"{name}; 8"][policy] for name in LIMITS]
            values = [getattr(f, column) if f.seconds < math.inf else math.nan for f in found]
            axis.scatter(values, range(len(LIMITS)), label=policy, marker=marker, alpha=0.8)
        axis.set_title(title)
        axis.grid(alpha=0.3)
    axes[0].set_yticks(range(len(LIMITS)), LIMITS)
    axes[0].invert_yaxis()
    axes[1].set_xscale("log")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle("Eight sessions on one limit. No mark: not all finish")
    figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def steady(*sizes):
    return {f"{name}; {size}": make for (name, size), make in STEADY.items() if size in sizes}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@first_seed
@cache_file
def main(parts, first_seed, cache):
    bench, results, parts = Bench(cache), {}, parts or PARTS
    seeds = range(first_seed, first_seed + 3)
    if "unusual" in parts:
        results |= table(bench, UNUSUAL, seeds)
    if "steady" in parts:
        results |= table(bench, steady(1, 8), seeds)
        draw(results)
    for sessions in filter(str.isdigit, parts):
        results |= table(bench, steady(int(sessions)), seeds[:1])
    if ratios := [against_best_peer(found)[0] for found in results.values()]:
        print(f"\nOver the best peer: median {median(ratios):.2f}x, worst {max(ratios):.2f}x")
    if "outage" in parts:
        outages(range(first_seed, first_seed + 6))
