"""`--help` is the only list of the commands' flags."""

import click
import pytest
from click.testing import CliRunner

from webapp.cli.main import main


def commands_under(command, words=()):
    yield words, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands_under(command.get_command(context, name), (*words, name))


COMMANDS = dict(commands_under(main))


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_a_command_and_each_of_its_flags_are_explained_in_sentences(words):
    command = COMMANDS[words]
    texts = [command.help, *(option.help for option in command.params if isinstance(option, click.Option))]

    assert [text for text in texts if not (text and text[0].isupper() and text.strip().endswith("."))] == []


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_help_is_shown_with_no_summary_cut_short(words):
    result = CliRunner().invoke(main, [*words, "--help"], terminal_width=80)

    assert result.exit_code == 0
    assert "..." not in result.output.partition("Commands:")[2]
