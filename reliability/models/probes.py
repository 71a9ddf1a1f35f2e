"""What jobs' probes send. Times are epoch seconds on the server's clock."""

from django.db import models

from ingest.models import Cluster


class ProbedJob(models.Model):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="probed_jobs", db_index=False)
    job = models.TextField()
    heard_at = models.FloatField(default=0)  # to within a heartbeat
    heard_since = models.FloatField(default=0)  # without a break
    next_check_at = models.FloatField(default=0)  # when the next check is due; long past if none is queued
    state = models.BinaryField(default=b"")  # a ProbeState in MessagePack

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "job"], name="one_probed_job_an_id")]

    def __str__(self) -> str:
        return self.job


class Heartbeat(models.Model):
    """The latest heartbeat of one rank."""

    job = models.ForeignKey(ProbedJob, models.CASCADE, related_name="heartbeats", db_index=False)
    rank = models.IntegerField()
    process = models.TextField()
    serial = models.BigIntegerField()
    payload = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["job", "rank"], name="one_heartbeat_a_rank")]

    def __str__(self) -> str:
        return f"rank {self.rank}"


class DeviceAnomaly(models.Model):
    """A corruption check singled out this device. The row outlasts the job, to show a repeat in another job."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    node = models.TextField()
    device = models.TextField()
    process = models.TextField()
    step = models.BigIntegerField()
    at = models.FloatField()

    class Meta:
        verbose_name_plural = "device anomalies"
        constraints = [
            models.UniqueConstraint(fields=["cluster", "node", "device", "process", "step"], name="one_anomaly_a_step")
        ]

    def __str__(self) -> str:
        return f"{self.device} of {self.node}"
