"""Feeds, which send evidence by themselves, and the logs and running jobs that they follow."""

from datetime import datetime

from django.core.validators import RegexValidator
from django.db import models
from django.utils import timezone

from attribution.scope.progress import ObservedProgress
from ingest.models.attempts import Job
from ingest.models.clusters import Cluster
from ingest.models.streams import Stream

validate_feed_name = RegexValidator(
    r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}\Z", "A feed's name has up to 100 letters, digits, dots, hyphens and underscores."
)


class Feed(models.Model):
    """A collector, a log shipper, or a service that is queried."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="feeds", db_index=False)
    name = models.CharField(max_length=100)
    kind = models.CharField(max_length=40)
    host = models.TextField(blank=True)
    first_contact = models.DateTimeField(default=timezone.now)
    last_contact = models.DateTimeField(default=timezone.now)
    quiet_at = models.DateTimeField(null=True)  # when it is overdue; null if it has promised no next contact
    backlog_bytes = models.BigIntegerField(default=0)  # in its own spool
    acts = models.BooleanField(default=False)  # it carries out drains and returns
    errors = models.JSONField(default=list)  # the errors of its last contact
    failing = models.BooleanField(default=False)  # `errors` is not empty
    last_error = models.TextField(blank=True)  # stays after the feed has recovered
    last_error_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_feed_a_name")]

    def __str__(self) -> str:
        return self.name

    @property
    def state(self) -> str:
        if self.quiet_at and self.quiet_at < timezone.now():
            return "quiet"
        return "failing" if self.failing else "ok"


class Delivery(models.Model):
    """Data that a feed has sent and no worker has imported yet. A feed's deliveries are imported in order."""

    feed = models.ForeignKey(Feed, models.CASCADE, related_name="deliveries")
    size = models.BigIntegerField()
    packed = models.BinaryField()

    class Meta:
        verbose_name_plural = "deliveries"

    def __str__(self) -> str:
        return f"delivery {self.pk}"


class LogCursor(models.Model):
    """The position that a feed has reached in one log."""

    feed = models.ForeignKey(Feed, models.CASCADE, related_name="cursors", db_index=False)
    key = models.CharField(max_length=200)
    received = models.BigIntegerField(default=0)  # bytes, imported or not
    batches = models.JSONField(default=list)  # digests of a shipper's latest batches, since it sends no offsets
    stream = models.OneToOneField(Stream, models.CASCADE, null=True, related_name="cursor")
    scanner_state = models.BinaryField(null=True)  # where the scanner paused, while the log is open
    diagnosed_lines = models.BigIntegerField(default=0)
    progress = models.BigIntegerField(default=0)  # see ingest.feeds.stalls

    class Meta:
        constraints = [models.UniqueConstraint(fields=["feed", "key"], name="one_cursor_a_key")]

    def __str__(self) -> str:
        return self.key


class LogBatch(models.Model):
    """The records that one OTLP request added to a log. OTLP has no offsets to show a repeat or a late batch by."""

    cursor = models.ForeignKey(LogCursor, models.CASCADE, related_name="log_batches", db_index=False)
    offset = models.BigIntegerField()  # in the log; it rises when an earlier batch arrives late
    # In nanoseconds: the times of its first record, or 0, and the range of all its records' times.
    time = models.BigIntegerField()
    observed = models.BigIntegerField()
    first = models.BigIntegerField()
    last = models.BigIntegerField()
    digests = models.BinaryField()  # end to end
    received_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        verbose_name_plural = "log batches"
        indexes = [models.Index(fields=["cursor", "last"]), models.Index(fields=["cursor", "offset"])]

    def __str__(self) -> str:
        return f"batch at byte {self.offset}"


class JobProgress(models.Model):
    """What a collector has seen of a running job's progress. The times are the collector's."""

    job = models.OneToOneField(Job, models.CASCADE, primary_key=True, related_name="progress")
    seen_at = models.DateTimeField(null=True)  # when its output was last read to the end
    alive_at = models.DateTimeField(null=True)  # it logged progress after this
    silent_since = models.DateTimeField()  # and none after this
    longest_pause = models.FloatField(default=0)  # in seconds, of the pauses that ended by themselves
    check_at = models.DateTimeField()  # if it is still silent then, it is diagnosed again
    as_of = models.DateTimeField(null=True)  # when it was last found stalled; null once it makes progress

    class Meta:
        verbose_name_plural = "job progress"

    def __str__(self) -> str:
        return f"silent since {self.silent_since}"

    def observation(self, start: datetime | None) -> ObservedProgress | None:
        """None if all the progress that was seen belongs to an earlier attempt."""
        if start and self.silent_since < start:
            return None
        alive_at, as_of = (time.timestamp() if time else None for time in (self.alive_at, self.as_of))
        return ObservedProgress(alive_at, self.silent_since.timestamp(), as_of)


class CoverageGap(models.Model):
    """A job's evidence that could not be collected. Its diagnosis says so."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="gaps")
    start = models.DateTimeField(null=True)  # of the attempt; null for all of them
    source = models.CharField(max_length=20)  # as in a diagnosis's coverage
    subject = models.TextField()  # a path, or a service
    reason = models.TextField()

    def __str__(self) -> str:
        return f"{self.subject}: {self.reason}"
