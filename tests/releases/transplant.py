"""Fills an empty PostgreSQL database as the release that wrote an SQLite file would have, tables included."""

import sys

import django
from django.core.management.color import no_style
from django.db import connection, connections, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder


def transplant(file):
    embedded = {"ENGINE": "django.db.backends.sqlite3", "NAME": file}
    connections.settings["embedded"] = connections.configure_settings({"default": embedded})["default"]
    applied = list(MigrationRecorder(connections["embedded"]).applied_migrations())
    executor = MigrationExecutor(connection)
    plan = [step for step in executor.migration_plan(executor.loader.graph.leaf_nodes()) if _key(step[0]) in applied]
    models = executor.migrate(applied, plan).apps.get_models(include_auto_created=True)
    with transaction.atomic(), connection.cursor() as cursor:
        for model in models:
            for row in model._base_manager.using("embedded").order_by("pk"):
                row.save_base(raw=True, force_insert=True, using="default")
        for statement in connection.ops.sequence_reset_sql(no_style(), models):
            cursor.execute(statement)


def _key(migration):
    return migration.app_label, migration.name


if __name__ == "__main__":
    django.setup()
    transplant(sys.argv[1])
