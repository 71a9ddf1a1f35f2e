from importlib import import_module

from django.apps import AppConfig
from django.db import connection


class IngestConfig(AppConfig):
    name = "ingest"

    def ready(self) -> None:
        if connection.vendor == "postgresql":
            import_module("ingest.postgresql")
