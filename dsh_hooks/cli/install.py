"""`dsh-hooks install`."""

import click

from dsh_hooks.dsh.bundle import bundle_folders
from dsh_hooks.dsh.conflicts import conflicts
from dsh_hooks.dsh.patchfile import BRIDGE, PATCH_NAME, PatchError, PatchFile, row
from dsh_hooks.model.text import printable
from dsh_hooks.settings.files import dsh_home


@click.command("install")
@click.option(
    "--print-bundle", is_flag=True, help="Only print the folder to give to `dsh plugin add`."
)
def command(print_bundle: bool) -> None:
    """Attach dsh-hooks to every profile of your own dsh, through $DSH_HOME/cordis.patch.yml."""
    if print_bundle:
        click.echo(BRIDGE.parent)
        return
    home = dsh_home()
    try:
        if rivals := conflicts(home):
            reason = "Not installed, because another plugin would fight over the same failures."
            raise click.ClickException("\n".join([reason, *(printable(each) for each in rivals)]))
        patch = PatchFile(home / PATCH_NAME)
        before = patch.text
        patch.add(row())
        if patch.text == before:
            click.echo(f"Already installed in {patch.path}")
        else:
            patch.save()
            click.echo(f"Installed in {patch.path}. It takes effect when dsh next starts.")
        for profile in bundle_folders(home):
            click.echo(f"The dsh plugin in profile {printable(profile)} gives way to this row.")
    except PatchError as error:
        raise click.ClickException(printable(str(error), 2000)) from None
    if (patch.row or {}).get("disabled") is True:
        click.echo("That file also disables the row: remove its `disabled: true`.", err=True)
