"""`dsh-hooks clean`: removing the archives and handoff files of old tasks."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import click

from dsh_migrate_on_429.handoff.records import Records

DAY = 86_400


def _old(records: Records, days: float) -> Iterator[tuple[Path, int]]:
    """Each archive or handoff file that has not changed for so long, with its size."""
    archives = (path for path in records.archives.glob("*") if path.is_dir())
    for path in sorted([*archives, *records.folder.glob("*.md")]):
        stats = [each.lstat() for each in [path, *path.glob("*")]]
        if time.time() - max(stat.st_mtime for stat in stats) >= days * DAY:
            yield path, sum(stat.st_size for stat in stats[path.is_dir() :])


def clean_command(home: Path) -> click.Command:
    @click.command("clean")
    @click.option(
        "--older-than",
        "days",
        type=click.FloatRange(min=0),
        default=30,
        show_default=True,
        metavar="DAYS",
        help="Keep what has changed within so many days.",
    )
    @click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
    def clean(days: float, dry_run: bool) -> None:
        """Remove old archives and handoff files.

        Sessions and migration records stay, so every task can still go on.
        """
        try:
            found = list(_old(Records(home), days))
            for path, _ in found:
                if dry_run:
                    click.echo(path)
                elif path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()
        except OSError as error:
            raise click.ClickException(f"{error.filename}: {error.strerror}") from None
        verb, megabytes = "Would remove" if dry_run else "Removed", sum(n for _, n in found) / 1e6
        click.echo(f"{verb} {len(found)} archives and handoff files ({megabytes:.1f} MB).")

    return clean
