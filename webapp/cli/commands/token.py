"""`firstfault token`: credentials for the REST API."""

import click

ROLES = ["viewer", "reviewer", "admin", "ingest", "probe"]


@click.group()
def command() -> None:
    """Create, list and revoke API tokens."""


@command.command()
@click.argument("name")
@click.option("--role", required=True, type=click.Choice(ROLES))
@click.option("--cluster", metavar="NAME", help="The one cluster that an ingest token writes to; made if new.")
@click.option("--job", metavar="ID", default="", help="The one job that a probe token reports on, with --cluster.")
@click.option("--slurm-account", "accounts", multiple=True, help="Limit a viewer to this account's jobs. Repeatable.")
@click.option("--slurm-user", "users", multiple=True, help="Limit a viewer to this user's jobs. Repeatable.")
def create(
    name: str, role: str, cluster: str | None, job: str, accounts: tuple[str, ...], users: tuple[str, ...]
) -> None:
    """Print a new token. It cannot be shown again."""
    from webapp.cli.database import open_database

    open_database()
    from django.core.exceptions import ValidationError
    from django.db import transaction

    from ingest.clusters import ensure_cluster
    from webapp.accounts.access import record_access_change
    from webapp.accounts.tokens import create_token

    try:
        with transaction.atomic():
            target = None if cluster is None else ensure_cluster(cluster)
            token, secret = create_token(name, role, target, job=job, slurm_accounts=accounts, slurm_users=users)
            record_access_change(None, "added", token)
    except ValidationError as error:
        raise click.ClickException(" ".join(error.messages)) from error
    click.echo(secret)


@command.command("list")
def list_tokens() -> None:
    """List the tokens in use: name, role, cluster, first characters and last use."""
    from webapp.cli.database import open_database

    open_database()
    from attribution.masking import printable
    from webapp.accounts.models import Token
    from webapp.accounts.tokens import ISSUED_TO_JOBS

    for token in Token.objects.filter(~ISSUED_TO_JOBS, revoked_at=None).select_related("cluster").order_by("name"):
        used = f"{token.last_used_at:%Y-%m-%dT%H:%MZ}" if token.last_used_at else "never used"
        cluster = token.cluster.name if token.cluster else "-"
        click.echo("\t".join([printable(token.name), token.role, cluster, token.prefix, used]))


@command.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Make a token stop working at once."""
    from webapp.cli.database import open_database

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
