"""Signed webhooks, the events that were sent to them, and what those events have said."""

from typing import Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from ingest.encryption import EncryptedField
from ingest.models import Attempt, Cluster
from reliability.models.incidents import Incident


class EventType(models.TextChoices):
    ATTEMPT_FAILED = "attempt.failed", "A job failed"
    ATTEMPT_CHANGED = "attempt.changed", "A failed job's verdict changed"
    INCIDENT_OPENED = "incident.opened", "An incident opened"
    INCIDENT_CHANGED = "incident.changed", "An incident changed or reopened"
    INCIDENT_CLOSED = "incident.closed", "An incident closed"


class WebhookQuerySet(models.QuerySet["Webhook"]):
    def for_cluster(self, cluster: Cluster) -> Self:
        """The enabled webhooks for this cluster. A simulated cluster has only webhooks that name it."""
        return self.filter(Q(cluster=cluster) if cluster.simulated else Q(cluster=cluster) | Q(cluster=None), on=True)


class Webhook(models.Model):
    """A program's address. An `AlertTarget` is for people, and gets sentences."""

    name = models.CharField(max_length=100, unique=True)
    url = EncryptedField()  # the whole URL is a secret
    secret = EncryptedField()
    # For a while after a change, the old secret signs too.
    old_secret = EncryptedField(blank=True, default="")
    old_secret_until = models.DateTimeField(null=True)
    events = models.JSONField(default=list)
    cluster = models.ForeignKey(Cluster, models.CASCADE, null=True, blank=True, related_name="+")  # null: all real ones
    on = models.BooleanField(default=True)
    since = models.DateTimeField(default=timezone.now)  # it hears of no earlier failure
    off_because = models.TextField(blank=True, default="")  # empty unless Firstfault switched it off

    last_tried_at = models.DateTimeField(null=True)
    last_error = models.TextField(blank=True, default="")
    # A receiver that is away or overloaded is left alone for longer each time.
    failures = models.IntegerField(default=0)
    away_since = models.DateTimeField(null=True)
    resting_until = models.DateTimeField(null=True)
    busy_until = models.DateTimeField(null=True)  # a worker is sending to it

    objects = WebhookQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name


class WebhookDelivery(models.Model):
    """One event for one webhook. Every try sends the same id and the same body."""

    class Status(models.TextChoices):
        WAITING = "waiting"
        DELIVERED = "delivered"
        FAILED = "failed"
        WITHHELD = "withheld"  # it was never tried, and `error` says why

    webhook = models.ForeignKey(Webhook, models.CASCADE, related_name="deliveries", db_index=False)
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    event_id = models.CharField(max_length=40, db_index=True)
    type = models.CharField(max_length=30, choices=EventType)
    title = models.TextField()
    body = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)
    status = models.CharField(max_length=10, choices=Status, default=Status.WAITING)
    next_try_at = models.DateTimeField(null=True)  # null unless it is waiting
    failures = models.IntegerField(default=0)  # since it was queued or resent
    error = models.TextField(blank=True)
    tries = models.JSONField(default=list)  # the newest, each a `Try`

    class Meta:
        verbose_name_plural = "webhook deliveries"
        indexes = [
            models.Index(fields=["webhook", "created_at", "id"], name="deliveries_by_webhook"),
            models.Index(fields=["cluster", "created_at"], name="deliveries_by_cluster"),
            models.Index(
                fields=["webhook", "next_try_at"], condition=Q(next_try_at__isnull=False), name="waiting_deliveries"
            ),
        ]

    def __str__(self) -> str:
        return self.event_id


class AnnouncedAttempt(models.Model):
    """What the last event about an attempt said. Another is made only when that no longer holds."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="+")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    version = models.IntegerField()  # of the verdict that was last compared
    facts = models.JSONField()
    sequence = models.IntegerField(default=1)
    updated_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"announced attempt {self.pk}"


class AnnouncedIncident(models.Model):
    """The same for an incident."""

    incident = models.OneToOneField(Incident, models.CASCADE, primary_key=True, related_name="+")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    state = models.CharField(max_length=10)
    sub_domain = models.CharField(max_length=20)
    cause = models.TextField(blank=True)
    node_list = models.TextField(blank=True)
    component = models.TextField(blank=True)
    provisional = models.BooleanField(default=False)
    sequence = models.IntegerField(default=1)
    updated_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"announced incident {self.pk}"
