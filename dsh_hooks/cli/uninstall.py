"""`dsh-hooks uninstall`."""

import click

from dsh_hooks.dsh.bundle import PACKAGE, bundle_folders
from dsh_hooks.dsh.patchfile import PATCH_NAME, PatchError, PatchFile
from dsh_hooks.model.text import printable
from dsh_hooks.settings.files import dsh_home


@click.command("uninstall")
def command() -> None:
    """Remove our row from $DSH_HOME/cordis.patch.yml. Saved settings and handoffs stay."""
    home = dsh_home()
    try:
        patch = PatchFile(home / PATCH_NAME)
        if patch.row is None:
            click.echo(f"Not installed in {patch.path}")
        else:
            patch.remove()
            patch.save()
            click.echo(f"Removed from {patch.path}")
        for profile in map(printable, bundle_folders(home)):
            remedy = f"dsh plugin --profile {profile} remove {PACKAGE}"
            click.echo(f"Profile {profile} still has it as a dsh plugin: run `{remedy}`")
    except PatchError as error:
        raise click.ClickException(printable(str(error), 2000)) from None
