"""Files that arrived together, and what became of each."""

from django.db import models

from ingest.models.attempts import Job
from ingest.models.clusters import Cluster
from ingest.models.streams import Stream


class Upload(models.Model):
    class Status(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        DONE = "done"  # diagnoses included
        FAILED = "failed"

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="uploads")
    sender = models.TextField(blank=True)  # who sent it, for people
    sender_key = models.CharField(max_length=100, blank=True, db_index=True)  # the same, for access checks
    feed = models.ForeignKey("Feed", models.SET_NULL, null=True, related_name="uploads")  # if one sent it
    status = models.CharField(max_length=10, choices=Status, default=Status.QUEUED)
    error = models.TextField(blank=True)
    size = models.BigIntegerField(default=0)
    created_at = models.DateTimeField(auto_now_add=True)
    finished_at = models.DateTimeField(null=True)
    # If the upload holds node evidence, its jobs. Some of that evidence is used only for these jobs.
    jobs = models.ManyToManyField(Job, related_name="uploads")
    jobs_from = models.DateTimeField(null=True)  # the span of those jobs, which gives a node's log its year
    jobs_until = models.DateTimeField(null=True)
    other_nodes = models.JSONField(default=list)  # the nodes in that evidence on which none of those jobs ran

    class Meta:
        indexes = [
            # The uploads that the Import page lists.
            models.Index(
                fields=["created_at", "id"],
                condition=models.Q(feed=None) | models.Q(status="failed"),
                name="listed_uploads",
            )
        ]

    def __str__(self) -> str:
        return f"upload {self.pk}"


class UploadPart(models.Model):
    """A file as it was sent, kept until it has been read."""

    upload = models.ForeignKey(Upload, models.CASCADE, related_name="parts")
    path = models.TextField()
    size = models.BigIntegerField()
    stored_as = models.TextField()
    job = models.TextField(blank=True)  # set if a collector found it among one job's files, so no other job uses it

    def __str__(self) -> str:
        return self.path


class UploadFile(models.Model):
    """The result of importing one file, or one member of an archive."""

    class Result(models.TextChoices):
        NEW = "new"
        EXTENDED = "extended"
        UNCHANGED = "unchanged"
        SKIPPED = "skipped"

    upload = models.ForeignKey(Upload, models.CASCADE, related_name="files")
    path = models.TextField()
    result = models.CharField(max_length=10, choices=Result)
    kind = models.CharField(max_length=40, blank=True)  # a FileKind
    format = models.TextField(blank=True)
    attached_to = models.TextField(blank=True)  # in words: "job 4242", "nodes gpu-[01-04]"
    reason = models.TextField(blank=True)  # why it was skipped
    warnings = models.JSONField(default=list)
    lines = models.BigIntegerField(null=True)  # how many it had then, since its stream may grow
    stream = models.ForeignKey(Stream, models.CASCADE, null=True, related_name="upload_files")

    class Meta:
        ordering = ["path", "id"]

    def __str__(self) -> str:
        return self.path
