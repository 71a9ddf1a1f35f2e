"""Ticket trackers, and the tickets that Firstfault creates in them and follows."""

import secrets
from typing import Self

from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from ingest.encryption import EncryptedField
from ingest.models import Cluster
from ingest.models.sources import validate_certificate, validate_service_url
from reliability.models.incidents import Incident

_one_word = RegexValidator(r"^[!-~]+\Z", "Use only ASCII letters, digits and punctuation, with no spaces.")


def new_reference() -> str:
    """Letters and digits alone, so that no markup changes it."""
    return f"ref{secrets.token_hex(10)}"


class TrackerQuerySet(models.QuerySet["Tracker"]):
    def for_cluster(self, cluster: Cluster) -> Self:
        """Those that take this cluster's new tickets. A simulated cluster has only trackers that name it."""
        named = Q(cluster=cluster)
        return self.filter(named if cluster.simulated else named | Q(cluster=None), on=True).order_by("pk")


class Tracker(models.Model):
    """One project in Jira, GitHub or GitLab."""

    class Kind(models.TextChoices):
        JIRA_CLOUD = "jira_cloud", "Jira Cloud"
        JIRA_DATA_CENTER = "jira_data_center", "Jira Data Center"
        GITHUB = "github", "GitHub"
        GITLAB = "gitlab", "GitLab"
        SIMULATED = "simulated", "Simulated"

    name = models.CharField(max_length=100, unique=True)
    kind = models.CharField(max_length=20, choices=Kind)
    url = models.CharField("address", max_length=500, validators=[validate_service_url])
    project = models.CharField(max_length=255)
    username = models.CharField("user name", max_length=200, blank=True, validators=[_one_word])
    secret = EncryptedField("token", max_length=8000, validators=[_one_word])
    ca_certificate = models.TextField("CA certificate", blank=True, validators=[validate_certificate])
    issue_type = models.CharField(max_length=100, blank=True)  # in Jira; empty: Task
    extra_fields = models.JSONField(default=dict, blank=True)  # those that a Jira project requires
    labels = models.JSONField(default=list, blank=True)
    cluster = models.ForeignKey(Cluster, models.CASCADE, null=True, blank=True, related_name="+")  # null: all real ones
    on = models.BooleanField(default=True)

    # The rule, which creates tickets with nobody asking.
    automatic = models.BooleanField(default=False)
    sub_domains = models.JSONField(default=list, blank=True)  # empty: all
    max_per_day = models.PositiveIntegerField(default=20, validators=[MinValueValidator(1), MaxValueValidator(500)])
    automatic_since = models.DateTimeField(default=timezone.now, editable=False)  # it leaves earlier incidents alone

    resting_until = models.DateTimeField(default=timezone.now, editable=False)  # as its rate limit asks
    poll_due_at = models.DateTimeField(default=timezone.now, editable=False)
    polled_at = models.DateTimeField(default=timezone.now, editable=False)  # earlier changes have been seen
    last_tried_at = models.DateTimeField(null=True, editable=False)
    last_error = models.TextField(blank=True, editable=False)

    objects = TrackerQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    @property
    def place(self) -> str:
        """A ticket's number means something only here."""
        return f"{self.project} at {self.url}"


class Ticket(models.Model):
    """It stays with the incident that it was asked for, so undoing a merge gives each side its ticket back."""

    class Status(models.TextChoices):
        WAITING = "waiting"  # to be created
        FAILED = "failed"  # not created, and not tried again until a person asks
        CREATED = "created"
        DROPPED = "dropped"  # no longer followed; the row keeps the rule from creating another

    incident = models.OneToOneField(Incident, models.CASCADE, related_name="+")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    tracker = models.ForeignKey(Tracker, models.SET_NULL, null=True, related_name="tickets")
    status = models.CharField(max_length=10, choices=Status, default=Status.WAITING)
    automatic = models.BooleanField(default=False)
    requested_at = models.DateTimeField(default=timezone.now)
    reference = models.CharField(max_length=30, default=new_reference)  # in its text, to know it by

    # Set before the ticket or a comment is sent, and cleared once it is known whether that arrived.
    sent_at = models.DateTimeField(null=True)
    number_before = models.BigIntegerField(default=0)  # the project's newest issue, just before it was sent
    place = models.TextField(blank=True)
    remote_id = models.CharField(max_length=30, blank=True)
    key = models.CharField(max_length=300, blank=True)
    url = models.URLField(max_length=1000, blank=True)

    # Each side as it was last seen. Only a change from these is passed on, so nothing echoes.
    closed = models.BooleanField(default=False)
    incident_over = models.BooleanField(default=False)
    incident_state = models.TextField(blank=True)
    verdict = models.TextField(blank=True)
    shown_incident_id = models.BigIntegerField(null=True)
    comments = models.JSONField(default=list)  # still to be added: [reference, [paragraph, ...]]

    due_at = models.DateTimeField(null=True, default=timezone.now)
    failures = models.IntegerField(default=0)  # in a row
    error = models.TextField(blank=True)

    class Meta:
        indexes = [models.Index(fields=["tracker", "remote_id"]), models.Index(fields=["requested_at", "id"])]

    def __str__(self) -> str:
        return f"ticket {self.key}" if self.key else "the ticket"
