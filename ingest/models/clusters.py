"""A cluster, its nodes, and the NVLink blocks and switches that connect them."""

from zoneinfo import ZoneInfo

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.db.models.functions import Lower

from ingest.models.fields import NameField

validate_cluster_name = RegexValidator(
    r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}\Z",
    "A cluster's name has up to 100 letters, digits, dots, hyphens and underscores, and starts with a letter or digit.",
)
validate_currency = RegexValidator(r"^[A-Z]{3}\Z", "A currency is three capital letters, such as USD or EUR.")


def validate_timezone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValidationError(f"{name!r} is not a time zone. Use a name such as UTC or Europe/Berlin.") from None


class Cluster(models.Model):
    name = NameField(max_length=100, unique=True, validators=[validate_cluster_name])
    timezone = models.CharField(max_length=64, default="UTC", validators=[validate_timezone])
    simulated = models.BooleanField(default=False)
    gpu_hour_price = models.FloatField(
        "price of a GPU-hour", null=True, blank=True, validators=[MinValueValidator(0), MaxValueValidator(10**9)]
    )
    currency = models.CharField(max_length=3, default="USD", validators=[validate_currency])
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(
                Lower("name"), name="one_cluster_a_name", violation_error_message="A cluster already has that name."
            )
        ]

    def __str__(self) -> str:
        return self.name

    def is_named(self, name: str | None) -> bool:
        return self.name.lower() == (name or "").lower()

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)


class Node(models.Model):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="nodes", db_index=False)
    name = models.TextField()  # as `short_host` gives it
    stem = models.TextField()  # shared by the names of one machine, such as gpu-01 and gpu-01-ib0
    # From the inventory, as it is now. ServicePeriod has the past.
    listed = models.BooleanField(default=False)  # an inventory or a snapshot of node states names it
    gpus = models.BigIntegerField(null=True)
    rack = models.TextField(blank=True)
    retired_at = models.DateTimeField(null=True)
    # From the newest snapshot, in scontrol's words.
    state = models.TextField(blank=True)
    state_at = models.DateTimeField(null=True)
    evidence_version = models.BigIntegerField(default=0)  # raised when its logs, metrics or components change

    class Meta:
        indexes = [models.Index(fields=["stem", "cluster"])]
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_node_a_name")]

    def __str__(self) -> str:
        return self.name


class Component(models.Model):
    """An NVLink block or a switch."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="components", db_index=False)
    kind = models.CharField(max_length=20)  # a ComponentKind
    name = models.TextField()
    nodes = models.ManyToManyField(Node, related_name="components")
    version = models.BigIntegerField(default=1)  # raised when it gains nodes

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "kind", "name"], name="one_component_a_name")]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"
