"""The tables of a new database."""

from django.apps import apps
from django.core.management.sql import emit_post_migrate_signal
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder


def create_tables() -> None:
    """Create the tables from the models, in one transaction. Replaying every migration would take many seconds."""
    MigrationRecorder(connection).ensure_schema()
    with connection.schema_editor() as editor:
        for model in apps.get_models():
            if model._meta.managed and not model._meta.proxy:
                editor.create_model(model)
        record_migrations()
    emit_post_migrate_signal(verbosity=0, interactive=False, db=connection.alias)


def record_migrations() -> None:
    """Mark every migration as applied, so that an upgrade runs only the later ones."""
    recorder = MigrationRecorder(connection)
    for app, name in sorted(MigrationLoader(None).disk_migrations):
        recorder.record_applied(app, name)
