"""Alert targets, silences, alerts, and the messages that deliver them."""

from typing import Self

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from ingest.encryption import EncryptedField
from ingest.models import Cluster, Feed
from reliability.models.incidents import Incident
from reliability.models.owners import OwnerNotice
from reliability.models.reports import Report


class AlertTargetQuerySet(models.QuerySet["AlertTarget"]):
    def for_cluster(self, cluster: Cluster) -> Self:
        """The enabled targets for this cluster. A simulated cluster has only targets that name it."""
        return self.filter(Q(cluster=cluster) if cluster.simulated else Q(cluster=cluster) | Q(cluster=None), on=True)


class AlertTarget(models.Model):
    """A channel, a mailing list or a webhook."""

    class Event(models.TextChoices):
        INCIDENT = "incident", "New infrastructure incidents"
        NODE = "node", "Nodes that need action"
        FEED = "feed", "Feeds gone quiet"
        REPORT = "report", "Published reports"

    name = models.CharField(max_length=100, unique=True)
    url = EncryptedField()  # the whole URL is a secret
    service = models.CharField(max_length=100)  # the only part of the URL that is shown
    events = models.JSONField(default=list)
    cluster = models.ForeignKey(Cluster, models.CASCADE, null=True, blank=True, related_name="+")  # null: all real ones
    sub_domains = models.JSONField(default=list, blank=True)  # empty: all
    min_gpus = models.PositiveIntegerField(default=0)
    # A job must fit each of these three that is not empty.
    users = models.JSONField(default=list, blank=True)
    accounts = models.JSONField(default=list, blank=True)
    partitions = models.JSONField(default=list, blank=True)
    # Its mail server also carries a message to each job's owner.
    mails_owners = models.BooleanField(default=False)
    address_pattern = models.CharField(max_length=200, blank=True, default="")  # such as {user}@example.org
    max_per_owner = models.PositiveIntegerField(  # in an hour
        default=10, validators=[MinValueValidator(1), MaxValueValidator(1000)]
    )
    owners_since = models.DateTimeField(default=timezone.now, editable=False)  # owners hear of nothing earlier
    on = models.BooleanField(default=True)
    since = models.DateTimeField(default=timezone.now)  # earlier events raise no alert
    # The last delivery to this URL, of a message or a test.
    last_tried_at = models.DateTimeField(null=True, editable=False)
    last_error = models.TextField(blank=True, default="", editable=False)

    objects = AlertTargetQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    @property
    def labels(self) -> list[str]:
        """What it is sent."""
        return [*(str(self.Event(event).label) for event in self.events), *["Mail to job owners"] * self.mails_owners]

    @property
    def job_filter(self) -> Q:
        """For any model that has a job's user, account and partition. It is empty if the target takes all jobs."""
        limits = {"user__in": self.users, "account__in": self.accounts, "partition__in": self.partitions}
        return Q(**{lookup: names for lookup, names in limits.items() if names})


class Silence(models.Model):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="silences")
    nodes = models.JSONField(default=list)  # empty: any
    sub_domain = models.CharField(max_length=20, blank=True)
    reason = models.TextField()
    author = models.TextField()
    start = models.DateTimeField(default=timezone.now)
    end = models.DateTimeField()

    def __str__(self) -> str:
        return f"silence {self.pk}"


class Message(models.Model):
    """One delivery to a target: a report, an alert, several alerts folded together, or mail to a job's owner."""

    class Status(models.TextChoices):
        WAITING = "waiting"
        SENT = "sent"
        FAILED = "failed"
        WITHHELD = "withheld"  # it was never tried, and `error` says why

    target = models.ForeignKey(AlertTarget, models.CASCADE, related_name="messages", db_index=False)
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    report = models.ForeignKey(Report, models.CASCADE, null=True, related_name="messages")
    # These three are set for mail to an owner.
    notice = models.ForeignKey(OwnerNotice, models.CASCADE, null=True, related_name="messages")
    address = models.TextField(blank=True, default="")
    advice = models.JSONField(null=True)  # an OwnerAdvice
    created_at = models.DateTimeField(default=timezone.now)
    status = models.CharField(max_length=10, choices=Status, default=Status.WAITING)
    title = models.TextField(blank=True)  # as it was at the last try
    tries = models.IntegerField(default=0)
    error = models.TextField(blank=True)
    sent_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["target", "created_at"]), models.Index(fields=["created_at", "id"])]

    def __str__(self) -> str:
        return f"message {self.pk}"


class Alert(models.Model):
    """One event that one target is to be notified of."""

    class Kind(models.TextChoices):
        INCIDENT = "incident"
        NODE = "node"
        RETRACTION = "retraction"
        FEED = "feed"
        FEED_BACK = "feed_back"

    target = models.ForeignKey(AlertTarget, models.CASCADE, related_name="alerts", db_index=False)
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    kind = models.CharField(max_length=20, choices=Kind)
    incident = models.ForeignKey(Incident, models.CASCADE, null=True, related_name="alerts")
    feed = models.ForeignKey(Feed, models.CASCADE, null=True, related_name="alerts")
    created_at = models.DateTimeField(default=timezone.now)
    due_at = models.DateTimeField(null=True)  # null once it is in a message, and if it was silenced
    message = models.ForeignKey(Message, models.SET_NULL, null=True, related_name="alerts")
    active = models.BooleanField(default=True)  # while it is, its incident or feed raises no other alert

    class Meta:
        indexes = [models.Index(fields=["target", "created_at"]), models.Index(fields=["target", "due_at"])]

    def __str__(self) -> str:
        return f"{self.kind} alert"
