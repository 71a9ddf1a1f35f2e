from importlib import import_module

from django.apps import AppConfig

# The modules that receive signals.
RECEIVERS = [
    "reliability.news",
    "reliability.zone_changes",
]


class ReliabilityConfig(AppConfig):
    name = "reliability"

    def ready(self) -> None:
        for module in RECEIVERS:
            import_module(module)
