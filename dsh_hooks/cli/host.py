"""`dsh-hooks host`, which the bridge runs where dsh has loaded it as a bundle."""

import sys

import click

from dsh_hooks.dsh.__main__ import main
from dsh_hooks.dsh.patchfile import BRIDGE, bridge_version

# The bridge does not restart a host that exits with the status of a wrong command line.
WRONG_COMMAND_LINE = 2


@click.command("host")
@click.option("--bridge-version", "theirs", required=True)
def command(theirs: str) -> None:
    """Serve a bridge on stdin and stdout. dsh runs this; you need not."""
    if theirs != (ours := bridge_version(BRIDGE.parent)):
        click.echo(
            f"dsh-hooks: dsh's plugin is version {theirs} and the dsh-hooks command is {ours}; "
            "run `dsh-hooks install`, or update both to one version",
            err=True,
        )
        sys.exit(WRONG_COMMAND_LINE)
    main()
