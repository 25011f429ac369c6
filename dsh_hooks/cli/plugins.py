"""`dsh-hooks plugins`."""

import json

import click

from dsh_hooks.cli.offline import offline_host
from dsh_hooks.model.text import printable


@click.command("plugins")
@click.option("--hook", metavar="HOOK", help="Only this hook.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object of hook to plugins.")
def command(hook: str | None, as_json: bool) -> None:
    """Print the plugins under each hook, in the order in which they are asked."""
    with offline_host() as host:
        names = host.plugins.manager.hook_names()
        if hook not in (None, *names):
            raise click.BadParameter(f"choose from {', '.join(names)}", param_hint="--hook")
        chains = {name: host.chain(name) for name in names if hook in (None, name)}
        registry = host.plugins
        disabled = registry.sources.keys() - registry.active.keys() - registry.refused.keys()
    if as_json:
        click.echo(json.dumps(chains, indent=2))
        return
    for name, chain in chains.items():
        click.secho(name, bold=True)
        for position, plugin in enumerate(chain, 1):
            click.echo(f"  {position}. {printable(plugin)}")
        if not chain:
            click.echo("  (none)")
    if disabled:
        click.echo(f"Disabled in settings: {printable(', '.join(sorted(disabled)))}", err=True)
