"""The `firstfault` command of the agent."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

SOURCE = Path(__file__).with_name("source")
INSTALL = "or install the package firstfault here too."
# The parts of the agent's commands that it does not have.
LEFT_OUT = {
    "webapp.cli.local_import": f"firstfault-agent has no database. Give --server, {INSTALL}",
    "ingest.collectors.kubernetes": "firstfault-agent has no Kubernetes collector. Install firstfault[kubernetes].",
}


def main() -> None:
    # Both packages install this command, and the later one's stays. So it must not matter which that was.
    # importlib.metadata would tell the same, and cost a collector a megabyte of memory.
    has_server = any(any(Path(folder).glob("firstfault-[0-9]*.dist-info")) for folder in sys.path)
    if not has_server:
        sys.path.insert(0, str(SOURCE))
    from webapp.cli.main import COMMANDS
    from webapp.cli.main import main as full_command

    command = full_command if has_server else _agent_command(full_command, COMMANDS)
    command(prog_name="firstfault")


def _agent_command(full_command: click.Group, places: dict[str, str]) -> click.Group:
    def is_here(name: str) -> bool:
        return find_spec(places[name].partition(":")[0]) is not None

    class AgentGroup(click.Group):
        def list_commands(self, ctx: click.Context) -> list[str]:
            return list(filter(is_here, full_command.list_commands(ctx)))

        def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
            if cmd_name in places and not is_here(cmd_name):
                raise click.ClickException(f"firstfault-agent has no `{cmd_name}`. Run it on the server, {INSTALL}")
            return full_command.get_command(ctx, cmd_name)

        def invoke(self, ctx: click.Context) -> Any:
            try:
                return super().invoke(ctx)
            except ModuleNotFoundError as error:
                for module, message in LEFT_OUT.items():
                    if (error.name or "").startswith(module):
                        raise click.ClickException(message) from None
                raise

    @click.group(cls=AgentGroup, context_settings=full_command.context_settings)
    @click.version_option(package_name="firstfault-agent", prog_name="firstfault-agent")
    def agent() -> None:
        """Find the first fault behind a failed GPU training job.

        This is the agent, for nodes and batch scripts. The server's commands come with the package firstfault.
        """

    return agent
