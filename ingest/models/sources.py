"""A cluster's Prometheus and Loki, the periods that are to be fetched from them, and the periods that have been."""

import ssl
from string import Template

import httpx
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.utils import timezone

from ingest.encryption import EncryptedField
from ingest.models.attempts import Attempt
from ingest.models.clusters import Cluster, Node

_in_a_header = RegexValidator(r"^[ -~]+\Z", "Use only ASCII letters, digits, spaces and punctuation.")
_label_names = RegexValidator(
    r"^[A-Za-z_][A-Za-z0-9_]*(?:, *[A-Za-z_][A-Za-z0-9_]*){0,7}\Z", "Give up to eight label names, with commas between."
)


def validate_service_url(text: str) -> None:
    try:
        url = httpx.URL(text)
        usable = url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 2**16 and " " not in text
    except (httpx.InvalidURL, UnicodeError):
        usable = False
    if not usable:
        raise ValidationError("Give an address that starts with http:// or https://.")
    if url.userinfo or url.query or url.fragment:
        raise ValidationError("Give the address alone. The username and the secret have fields of their own.")


def validate_query(text: str) -> None:
    if "hosts" not in Template(text).get_identifiers():
        raise ValidationError("The query needs $hosts among its label matchers, which limits it to a job's nodes.")


def validate_certificate(text: str) -> None:
    try:
        ssl.create_default_context(cadata=text)
    except (ssl.SSLError, ValueError, TypeError):
        raise ValidationError("This is not a certificate in PEM form.") from None


class DataSource(models.Model):
    class Kind(models.TextChoices):
        PROMETHEUS = "prometheus"
        LOKI = "loki"

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="sources", db_index=False)
    kind = models.CharField(max_length=20, choices=Kind)
    url = models.CharField("address", max_length=500, validators=[validate_service_url])
    username = models.CharField("user name", max_length=200, blank=True, validators=[_in_a_header])
    secret = EncryptedField("password or token", max_length=8000, blank=True, validators=[_in_a_header])
    tenant = models.CharField(max_length=500, blank=True, validators=[_in_a_header])
    ca_certificate = models.TextField("CA certificate", blank=True, validators=[validate_certificate])
    # Left empty, these two follow the defaults of later releases.
    query = models.CharField(max_length=4000, blank=True, validators=[validate_query])
    host_labels = models.CharField(max_length=400, blank=True, validators=[_label_names])
    window_minutes = models.IntegerField(default=120, validators=[MinValueValidator(5), MaxValueValidator(10080)])
    timeout_seconds = models.IntegerField(default=30, validators=[MinValueValidator(1), MaxValueValidator(120)])
    requests_per_minute = models.IntegerField(default=60, validators=[MinValueValidator(1), MaxValueValidator(6000)])

    revision = models.IntegerField(default=0)  # raised by each change of the settings
    resting_until = models.DateTimeField(default=timezone.now)
    failures = models.IntegerField(default=0)  # in a row

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "kind"], name="one_source_a_kind")]

    def __str__(self) -> str:
        return self.Kind(self.kind).label


class BackfillRequest(models.Model):
    """A request to fetch the node evidence of an attempt that ended badly from a data source."""

    source = models.ForeignKey(DataSource, models.CASCADE, related_name="backfill_requests", db_index=False)
    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="+")
    ended_at = models.DateTimeField()
    node_count = models.IntegerField()
    periods = models.JSONField()  # pairs of epoch seconds
    due_at = models.DateTimeField(null=True)  # null once nothing more is expected
    empty_answers = models.IntegerField(default=0)
    failures = models.IntegerField(default=0)

    class Meta:
        indexes = [models.Index(fields=["source", "due_at"])]
        constraints = [models.UniqueConstraint(fields=["source", "attempt"], name="one_backfill_an_attempt")]

    def __str__(self) -> str:
        return f"backfill request {self.pk}"


class BackfilledPeriod(models.Model):
    """A period that has been fetched for one node, so that other attempts on that node need not fetch it again."""

    source = models.ForeignKey(DataSource, models.CASCADE, related_name="backfilled_periods", db_index=False)
    node = models.ForeignKey(Node, models.CASCADE, related_name="+", db_index=False)
    start = models.BigIntegerField()  # epoch seconds
    end = models.BigIntegerField()
    empty = models.BooleanField()
    asked_at = models.DateTimeField()

    class Meta:
        indexes = [models.Index(fields=["node", "end"]), models.Index(fields=["source", "asked_at"])]

    def __str__(self) -> str:
        return f"{self.start} to {self.end}"
