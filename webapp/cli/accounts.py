"""`firstfault user` and `token`: the commands that manage people and API tokens."""

from typing import TYPE_CHECKING

import click

from webapp.cli.database import open_database

if TYPE_CHECKING:
    from webapp.accounts.models import Principal

USER_ROLES = ["viewer", "reviewer", "admin"]
DEFAULT_URL = "http://127.0.0.1:8000"
account_limit_option = click.option(
    "--slurm-account",
    "accounts",
    multiple=True,
    metavar="ACCOUNT",
    help="Limit a viewer to the jobs of this Slurm account, in every cluster. May be repeated.",
)
user_limit_option = click.option(
    "--slurm-user",
    "users",
    multiple=True,
    metavar="USER",
    help="Limit a viewer to the jobs of this Slurm user, in every cluster. May be repeated.",
)
url_option = click.option(
    "--url",
    metavar="URL",
    help=f"The server's address, to put in the link. Default: FIRSTFAULT_BASE_URL, or else {DEFAULT_URL}.",
)


@click.group("user")
def user_group() -> None:
    """Add and list people, and print sign-in links."""


@user_group.command("create")
@click.argument("name")
@click.option(
    "--role",
    required=True,
    type=click.Choice(USER_ROLES),
    help="A viewer reads everything but the settings. A reviewer also reviews incidents, overrides verdicts and "
    "imports files. An admin also manages clusters, people and tokens.",
)
@account_limit_option
@user_limit_option
@url_option
def create_user(name: str, role: str, accounts: tuple[str, ...], users: tuple[str, ...], url: str | None) -> None:
    """Add a person, and print their sign-in link.

    The link works once, for 24 hours.
    """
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
    _warn_of_limits(person)
    click.echo(sign_in_link(person, url or settings.BASE_URL or DEFAULT_URL))


@user_group.command()
@click.argument("name")
@url_option
def link(name: str, url: str | None) -> None:
    """Print a new sign-in link for a person.

    The link works once, for 24 hours, and replaces their earlier one. It lets someone who has forgotten their password
    set a new one.
    """
    open_database()
    from django.conf import settings

    from webapp.accounts.access import record_access_change
    from webapp.accounts.links import NO_LINK, sign_in_link
    from webapp.accounts.models import User

    person = User.objects.filter(username=name, is_active=True).first()
    if person is None:
        raise click.ClickException(f"Nobody named {name!r} can sign in. See `firstfault user list` or `user create`.")
    if person.has_identity:
        raise click.ClickException(NO_LINK.format(person))
    record_access_change(None, "linked", person)
    click.echo(sign_in_link(person, url or settings.BASE_URL or DEFAULT_URL))


@user_group.command("list")
def list_users() -> None:
    """List the people.

    Each line has the name, the role, and whether the person is active or disabled.
    """
    open_database()
    from webapp.accounts.models import User

    for person in User.objects.order_by("username"):
        click.echo("\t".join([person.username, person.role, "active" if person.is_active else "disabled"]))


@click.group("token")
def token_group() -> None:
    """Create, list and revoke API tokens."""


@token_group.command("create")
@click.argument("name")
@click.option(
    "--role",
    required=True,
    type=click.Choice([*USER_ROLES, "ingest", "probe"]),
    help="The roles viewer, reviewer and admin are those of people: see `firstfault user create --help`. An "
    "ingest token sends evidence to one cluster, and needs --cluster. A probe token sends one job's "
    "heartbeats, and needs --cluster and --job.",
)
@click.option(
    "--cluster", metavar="NAME", help="The cluster that an ingest or probe token writes to. It is created if it is new."
)
@click.option("--job", metavar="ID", default="", help="The job that a probe token reports on.")
@click.option("--owner", metavar="NAME", help="A person whose access the token never exceeds, and loses when they do.")
@account_limit_option
@user_limit_option
def create_api_token(
    name: str,
    role: str,
    cluster: str | None,
    job: str,
    owner: str | None,
    accounts: tuple[str, ...],
    users: tuple[str, ...],
) -> None:
    """Create a token for the REST API, and print it.

    The token is alone on standard output. Only its hash is stored, so it cannot be shown again.
    """
    open_database()
    from django.core.exceptions import ValidationError
    from django.db import transaction

    from ingest.clusters import ensure_cluster
    from webapp.accounts.access import record_access_change
    from webapp.accounts.models import User
    from webapp.accounts.tokens import create_token

    person = User.objects.filter(username=owner, is_active=True).first() if owner is not None else None
    if owner is not None and person is None:
        raise click.ClickException(f"Nobody named {owner!r} can sign in. See `firstfault user list`.")
    try:
        with transaction.atomic():
            target = None if cluster is None else ensure_cluster(cluster)
            token, secret = create_token(
                name, role, target, job=job, slurm_accounts=accounts, slurm_users=users, owner=person
            )
            record_access_change(None, "added", token)
    except ValidationError as error:
        raise click.ClickException(" ".join(error.messages)) from error
    _warn_of_limits(token)
    click.echo(secret)


@token_group.command("list")
def list_tokens() -> None:
    """List the tokens in use.

    Each line has the name, the role, the cluster, the token's first characters and the time of its last use.
    """
    open_database()
    from attribution.masking import printable
    from webapp.accounts.models import Token
    from webapp.accounts.tokens import ISSUED_TO_JOBS

    for token in Token.objects.filter(~ISSUED_TO_JOBS, revoked_at=None).select_related("cluster").order_by("name"):
        used = f"{token.last_used_at:%Y-%m-%dT%H:%MZ}" if token.last_used_at else "never used"
        cluster = token.cluster.name if token.cluster else "-"
        click.echo("\t".join([printable(token.name), token.role, cluster, token.prefix, used]))


@token_group.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Make a token stop working at once."""
    open_database()
    from webapp.accounts.access import record_access_change
    from webapp.accounts.models import Token
    from webapp.accounts.tokens import revoke_token

    token = Token.objects.filter(name=name, revoked_at=None).first()
    if token is None:
        raise click.ClickException(f"No token named {name!r} is in use. `firstfault token list` shows those that are.")
    revoke_token(token)
    record_access_change(None, "revoked", token)
    click.echo(f"Revoked {name}.", err=True)


def _warn_of_limits(principal: "Principal") -> None:
    from webapp.accounts.limits import limit_warnings

    for warning in limit_warnings(principal):
        click.echo(f"Warning: {warning}", err=True)
