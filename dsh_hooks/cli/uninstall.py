"""`dsh-hooks uninstall`."""

import click

from dsh_hooks.dsh.patchfile import PATCH_NAME, PatchError, PatchFile
from dsh_hooks.model.text import printable
from dsh_hooks.settings.files import dsh_home


@click.command("uninstall")
def command() -> None:
    """Remove our row from $DSH_HOME/cordis.patch.yml. Saved settings and handoffs stay."""
    try:
        patch = PatchFile(dsh_home() / PATCH_NAME)
        if patch.row is None:
            click.echo(f"Not installed in {patch.path}")
            return
        patch.remove()
        patch.save()
    except PatchError as error:
        raise click.ClickException(printable(str(error), 2000)) from None
    click.echo(f"Removed from {patch.path}")
