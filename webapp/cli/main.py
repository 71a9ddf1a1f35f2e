"""The `firstfault` command, and the table of its subcommands."""

import pkgutil

import click

# A module is imported only when one of its commands is used. So `diagnose` starts quickly, and never loads Django.
COMMANDS = {
    "backup": "webapp.cli.maintenance:backup_command",
    "check": "webapp.cli.check:check_group",
    "collect": "webapp.cli.collect:collect_group",
    "demo": "webapp.cli.serve:demo_group",
    "diagnose": "webapp.cli.diagnose:diagnose_command",
    "import": "webapp.cli.imports:import_command",
    "place": "webapp.cli.place:place_command",
    "prune": "webapp.cli.maintenance:prune_command",
    "rebuild": "webapp.cli.maintenance:rebuild_command",
    "rediagnose": "webapp.cli.rules:rediagnose_command",
    "report": "webapp.cli.report:report_command",
    "restore": "webapp.cli.maintenance:restore_command",
    "rules": "webapp.cli.rules:rules_group",
    "run": "webapp.cli.run:run_command",
    "serve": "webapp.cli.serve:serve_command",
    "token": "webapp.cli.accounts:token_group",
    "user": "webapp.cli.accounts:user_group",
    "worker": "webapp.cli.serve:worker_command",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(COMMANDS[cmd_name]) if cmd_name in COMMANDS else None


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="firstfault")
def main() -> None:
    """Find the first fault behind a failed GPU training job.

    Settings are environment variables that begin with FIRSTFAULT_. Give `serve`, every worker and every command the
    same ones. A command that needs the database creates or migrates it first.
    """
