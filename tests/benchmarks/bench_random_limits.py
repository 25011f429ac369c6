"""Our plugins beside plain backoff, on providers and workloads drawn at random."""

import math
from random import Random
from statistics import median, quantiles

import click

from benchmarks.bench_pacing import (
    OURS,
    Bench,
    against_best_peer,
    cache_file,
    first_seed,
    header,
    row,
)
from benchmarks.providers import drawn


def spread(label, values, target, worst=max):
    """`values` maps each draw's name to its figure."""
    deciles = quantiles(values.values(), n=10)
    name = worst(values, key=values.get)
    missed = sum(worst(value, target) != target for value in values.values())
    figures = median(values.values()), worst(deciles), values[name]
    row(label, len(values), *(f"{each:.2f}x" for each in figures), f"{missed} miss {target}x", name)


@click.command()
@click.option("--draws", default=100)
@first_seed
@cache_file
def main(draws, first_seed, cache):
    bench, over_peer, over_floor, fewer = Bench(cache), {}, {}, {}
    for seed in range(first_seed, first_seed + draws):
        kind, case = drawn(Random(seed))
        found = bench.compare("drawn", lambda random: drawn(random)[1], [seed])
        name = f"{kind}; {case.work.sessions} (seed {seed})"
        over_peer[name], ratio = against_best_peer(found)
        # No pacing avoids random refusals, and these targets are for sessions that share a limit.
        if case.binding and case.work.sessions > 1 and "noise" not in kind:
            over_floor[name] = found[OURS].over_floor
            if not math.isnan(ratio):
                fewer[name] = ratio
    header("", "Draws", "Median", "Worst tenth", "Worst", "Target", "Worst draw")
    spread("Time over the best peer", over_peer, 1.15)
    spread("Time over the floor", over_floor, 1.1)
    spread("Fewer refusals than the best peer", fewer, 5, min)
    print("\nDraws that miss a target, with the time over the best peer:")
    for name, time in over_peer.items():
        if time > 1.15 or over_floor.get(name, 0) > 1.1 or fewer.get(name, 5) < 5:
            floor, ratio = over_floor.get(name, math.nan), fewer.get(name, math.nan)
            print(f"{time:.2f}x; {floor:.2f}x the floor; {ratio:.1f}x fewer refusals: {name}")
