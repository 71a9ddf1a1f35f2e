"""What the commands that use the database share: starting Django, and finding the rules and the clusters."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from attribution.masking import printable
from webapp.data_folder import DATABASE, data_folder, file_lock

if TYPE_CHECKING:
    from attribution.ruleset import RuleSet
    from ingest.models import Cluster


def open_database() -> None:
    """Set Django up, and create or migrate the database. Commands that start together take turns."""
    import django
    from django.conf import settings
    from django.core.exceptions import ImproperlyConfigured
    from django.db import Error as DatabaseError

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "webapp.settings")
    try:
        django.setup()
        with file_lock(settings.DATA_DIR, "migrate"):
            _migrate()
    except OSError as error:
        raise click.ClickException(f"Cannot use the data folder: {error}. Set FIRSTFAULT_DATA_DIR.") from error
    except (ImproperlyConfigured, ValueError) as error:
        raise click.ClickException(f"A setting is wrong: {error}") from error
    except DatabaseError as error:
        raise click.ClickException(f"Cannot open the database: {error}") from error

    import webapp.celery  # noqa: F401  (tasks go to the configured broker)

    if command := click.get_current_context(silent=True):
        command.with_resource(_database_errors_as_messages())


def effective_rules() -> "RuleSet":
    from attribution.ruleset import RuleError
    from ingest.rules import current_rules

    try:
        return current_rules()
    except RuleError as error:
        raise click.ClickException(str(error)) from error


def rules_for_history() -> "RuleSet":
    """The rules for diagnosing stored jobs again, which must not undo what the site's rules have found."""
    from ingest.rules import unloaded_rule

    rules = effective_rules()
    if rule := unloaded_rule():
        raise click.ClickException(
            printable(f"Stored diagnoses use the site's rule {rule}, which this instance has not loaded. ")
            + "Run `firstfault rules load --rules DIR` first. To drop those rules, load an empty folder."
        )
    return rules


def load_site_rules(folder: Path) -> "RuleSet":
    from attribution.ruleset import RuleError
    from ingest.rules import load_folder

    try:
        return load_folder(folder)
    except RuleError as error:
        raise click.ClickException(printable(f"The rules were not loaded. {error}")) from error


def has_database() -> bool:
    """Whether a database exists. Asking does not create one."""
    try:
        return bool(os.environ.get("FIRSTFAULT_DATABASE_URL")) or (data_folder() / DATABASE).exists()
    except OSError:
        return False


def cluster_named(name: str) -> "Cluster":
    from ingest.models import Cluster

    clusters = list(Cluster.objects.all())
    if named := next((cluster for cluster in clusters if cluster.is_named(name)), None):
        return named
    known = f"There are: {', '.join(one.name for one in clusters)}." if clusters else "`firstfault import` makes one."
    raise click.ClickException(printable(f"There is no cluster named {name}. {known}"))


def selected_clusters(name: str | None) -> list["Cluster"]:
    """The cluster that `--cluster` names, or else all clusters."""
    from ingest.models import Cluster

    return list(Cluster.objects.all()) if name is None else [cluster_named(name)]


def update_figures(cluster: "Cluster") -> None:
    """Run, in this process, the tasks that bring the cluster's figures up to date."""
    from django.db.models import Q

    from ingest.outbox.entries import retry_failed
    from ingest.outbox.inline import run_until
    from reliability.pending_updates import HISTORY_TASKS

    diagnosing = Q(task__in=["ingest.tasks.diagnose_jobs", "ingest.tasks.diagnose_jobs_using_logs"])
    own = (HISTORY_TASKS | diagnosing) & Q(cluster=cluster)
    retry_failed(cluster.outbox.filter(HISTORY_TASKS))
    run_until(lambda: not cluster.outbox.filter(own).exclude(due_at=None).exists(), own)
    if failed := cluster.outbox.filter(HISTORY_TASKS, due_at=None).first():
        raise click.ClickException(f"{cluster}: its history could not be recomputed: {failed.error}")


def _migrate() -> None:
    from django.core.management import call_command
    from django.db import connection
    from django.db.migrations.executor import MigrationExecutor

    from reliability.polling.triggers import install_triggers
    from webapp.new_database import create_tables

    try:
        if connection.vendor == "postgresql":
            # The file lock does not reach other machines. Closing the connection releases the advisory lock.
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_lock(hashtext('firstfault.migrate'))")
        executor = MigrationExecutor(connection)
        known = executor.loader.disk_migrations
        if any(
            app in executor.loader.migrated_apps and (app, name) not in known
            for app, name in executor.loader.applied_migrations
        ):
            raise click.ClickException("The database was written by a newer Firstfault. Upgrade this one.")
        if not executor.loader.applied_migrations:
            create_tables()
        elif executor.migration_plan(executor.loader.graph.leaf_nodes()):
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
        else:
            install_triggers()  # the last upgrade may have been cut off just before it did this
    finally:
        if not connection.in_atomic_block:
            connection.close()


@contextmanager
def _database_errors_as_messages() -> Iterator[None]:
    from django.db import OperationalError

    try:
        yield
    except OperationalError as error:
        raise click.ClickException(f"The database failed: {error}. Run the command again when it works.") from error
