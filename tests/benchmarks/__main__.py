"""`python tests/benchmarks [NAME...] [ARGUMENT...]` runs `main()` of each `bench_NAME.py` here.

With no name, all of them run. What follows the names goes to each benchmark, as `sys.argv[1:]`.
"""

import sys
from importlib import import_module
from itertools import takewhile
from pathlib import Path

import click

FOLDER = Path(__file__).parent
NAMES = sorted(path.stem.removeprefix("bench_") for path in FOLDER.glob("bench_*.py"))


@click.command(
    context_settings={"allow_interspersed_args": False}, epilog=f"Names: {', '.join(NAMES)}."
)
@click.argument("words", nargs=-1, metavar="[NAME]... [ARGUMENT]...")
def run(words):
    """Run the named benchmarks, or all of them. What follows the names is passed on to each."""
    names = list(takewhile(NAMES.__contains__, words))
    if words and not names:
        raise click.UsageError(f"there is no benchmark {words[0]}; there are {', '.join(NAMES)}")
    sys.path.append(str(FOLDER.parent))  # For tests/support.py.
    for name in names or NAMES:
        sys.argv = [f"python tests/benchmarks {name}", *words[len(names) :]]
        if main := getattr(import_module(f"bench_{name}"), "main", None):
            click.secho(f"\n# {name}\n", bold=True)
            try:
                main()
            except SystemExit as ending:  # A click command exits when it is done.
                if ending.code:
                    raise


if __name__ == "__main__":
    run(prog_name="python tests/benchmarks")
