"""The `dsh-hooks` command. Each subcommand is the `command` of its module, loaded on use."""

from importlib import import_module
lazy from importlib.metadata import entry_points

import click

lazy from dsh_hooks.cli.offline import offline_host

COMMANDS = {
    "demo": "Show a task fail without dsh-hooks and finish with it. Needs no key.",
    "run": "Run tasks in dsh until they finish.",
    "resume": "Go on with a run that was stopped or killed.",
    "report": "Show what happened in a run.",
    "web": "Start dsh's web page with dsh-hooks attached.",
    "install": "Attach dsh-hooks to your own dsh, in every profile.",
    "uninstall": "Detach dsh-hooks from your own dsh.",
    "doctor": "Check the runtime, the installation and the settings.",
    "status": "Show learned limits, waiting sessions and recent migrations.",
    "config": "List, get, set and reset settings.",
    "plugins": "Print the chain of plugins under each hook.",
    "explain": "Show how a provider's error is read, and what would follow.",
    "handoff": "Print the handoff that a stored session would get.",
    "clean": "Remove old archives and handoff files.",
    "host": "Serve dsh's plugin. dsh runs this itself.",
}
_MODULES = {name: f"overnight.{name}" for name in ("run", "resume", "report")}
# A first-party plugin's. It is listed above so that the help need not load the plugins.
_FROM_OUR_PLUGINS = {"clean"}


def _from_plugins() -> dict[str, click.Command]:
    """The subcommands that plugins add. None can take the place of one of ours."""
    with offline_host(quiet=True) as host:
        offered = [command for commands in host.hook.cli_commands() for command in commands]
    return {
        command.name: command
        for command in reversed(offered)
        if isinstance(command, click.Command) and command.name
    }


def _from_other_plugins() -> dict[str, click.Command]:
    if all(at.dist and at.dist.name == "dsh-hooks" for at in entry_points(group="dsh_hooks")):
        return {}
    return {name: command for name, command in _from_plugins().items() if name not in COMMANDS}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS, *_from_other_plugins()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS or cmd_name in _FROM_OUR_PLUGINS:
            return _from_plugins().get(cmd_name)
        module = import_module(f"dsh_hooks.cli.{_MODULES.get(cmd_name, cmd_name)}")
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))
        if commands := _from_other_plugins():
            with formatter.section("Commands from plugins"):
                formatter.write_dl(
                    [(n, each.get_short_help_str(80)) for n, each in commands.items()]
                )


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dsh-hooks", prog_name="dsh-hooks")
def main() -> None:
    """Keep long DeepSeek Harness runs alive when the model provider misbehaves."""
