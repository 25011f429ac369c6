"""How many hard situations end rightly on the real dsh: with dsh-hooks, stock, and in `always`."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click

from situations.catalog import GROUPS
from situations.judge import FALSE_SUCCESS, complaints
from situations.runner import ALWAYS, OURS, STOCK, run

CONTENDERS = {"ours": OURS, "stock": STOCK, "always": ALWAYS}


def verdict(situation, contender, story):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        outcome = run(situation, Path(folder), contender)
        wrong = complaints(outcome)
    words = " ".join("; ".join(wrong).split())[:200] or "right"
    click.echo(f"{situation.id:<40} {contender:<11}{words}" + f"\n{outcome.story()}" * story)
    return wrong


@click.command()
@click.option("--group", "groups", multiple=True, type=click.Choice([*GROUPS, "all"]))
@click.option("--only", "contenders", multiple=True, type=click.Choice(list(CONTENDERS)))
@click.option(
    "--jobs", default=4, show_default=True, help="Runs at once. Most of a run is waiting."
)
@click.option("--story", is_flag=True, help="Print each request and what it got.")
@click.argument("ids", nargs=-1)
def main(groups, contenders, jobs, story, ids):
    """Run the situations with these IDS, or those of a group: by default, the reported ones."""
    everything = [each for group in GROUPS.values() for each in group]
    if unknown := set(ids) - {each.id for each in everything}:
        raise click.UsageError(f"there is no situation {', '.join(sorted(unknown))}")
    chosen = [each for each in everything if each.id in ids or "all" in groups]
    chosen = chosen or [each for group in groups or ["reported"] for each in GROUPS[group]]
    totals = []
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(jobs) as pool:
        os.environ.setdefault("NODE_COMPILE_CACHE", cache)
        for contender in map(CONTENDERS.get, contenders or CONTENDERS):
            wrongs = list(pool.map(partial(verdict, contender=contender, story=story), chosen))
            false = sum(FALSE_SUCCESS in wrong for wrong in wrongs)
            right = f"{wrongs.count([]):>3} of {len(chosen)} end rightly"
            totals.append(f"{contender:<11}{right}, {false} report a false success")
    click.echo("\n".join(["", *totals]))
