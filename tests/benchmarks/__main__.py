"""`python tests/benchmarks [NAME...]` runs `main()` of each `bench_NAME.py` in this folder."""

import sys
from importlib import import_module
from pathlib import Path

import click

FOLDER = Path(__file__).parent
NAMES = sorted(path.stem.removeprefix("bench_") for path in FOLDER.glob("bench_*.py"))


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
def run(names):
    """Run the named benchmarks, or all of them."""
    sys.path.append(str(FOLDER.parent))  # For tests/support.py.
    for name in names or NAMES:
        if main := getattr(import_module(f"bench_{name}"), "main", None):
            click.secho(f"\n# {name}\n", bold=True)
            main()


if __name__ == "__main__":
    run(prog_name="python tests/benchmarks")
