"""`firstfault user`: people, and a way in for one who is locked out."""

import click

LOCAL = "http://127.0.0.1:8000"
url_option = click.option("--url", help=f"Where people reach the server.  [default: FIRSTFAULT_BASE_URL, else {LOCAL}]")


@click.group()
def command() -> None:
    """Add people and print one-time sign-in links."""


@command.command()
@click.argument("name")
@click.option("--role", required=True, type=click.Choice(["viewer", "reviewer", "admin"]))
@click.option("--slurm-account", "accounts", multiple=True, help="Limit a viewer to this account's jobs. Repeatable.")
@click.option("--slurm-user", "users", multiple=True, help="Limit a viewer to this user's jobs. Repeatable.")
@url_option
def create(name: str, role: str, accounts: tuple[str, ...], users: tuple[str, ...], url: str | None) -> None:
    """Add a person and print their sign-in link."""
    from webapp.cli.database import open_database

    open_database()
    from django.conf import settings
    from django.core.exceptions import ValidationError

    from webapp.accounts.access import record_access_change
    from webapp.accounts.links import sign_in_link
    from webapp.accounts.models import User

    person = User(username=name, role=role, slurm_accounts=list(accounts), slurm_users=list(users))
    person.set_unusable_password()
    try:
        person.full_clean()
    except ValidationError as error:
        raise click.ClickException(f"{name!r}: {' '.join(error.messages)}") from error
    person.save()
    record_access_change(None, "added", person)
    click.echo(sign_in_link(person, url or settings.BASE_URL or LOCAL))


@command.command()
@click.argument("name")
@url_option
def link(name: str, url: str | None) -> None:
    """Print a new one-time sign-in link for a person."""
    from webapp.cli.database import open_database

    open_database()
    from django.conf import settings

    from webapp.accounts.access import record_access_change
    from webapp.accounts.links import sign_in_link
    from webapp.accounts.models import User

    person = User.objects.filter(username=name, is_active=True).first()
    if person is None:
        raise click.ClickException(f"Nobody named {name!r} can sign in. See `firstfault user list` or `user create`.")
    record_access_change(None, "linked", person)
    click.echo(sign_in_link(person, url or settings.BASE_URL or LOCAL))


@command.command("list")
def list_people() -> None:
    """List the people: name, role and whether they can sign in."""
    from webapp.cli.database import open_database

    open_database()
    from webapp.accounts.models import User

    for person in User.objects.order_by("username"):
        click.echo("\t".join([person.username, person.role, "active" if person.is_active else "disabled"]))
