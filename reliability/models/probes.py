"""What jobs' probes send. Times are epoch seconds on the server's clock."""

from django.db import models

from ingest.models import Attempt, Cluster, Node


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


class Swap(models.Model):
    """A spare took over from a node's replicas, and the job went on without a restart. Its time is the job's own."""

    class Cause(models.TextChoices):
        DIED = "died", "died"
        HUNG = "hung", "hung"
        CORRUPTED = "corrupted", "computed a wrong result"

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="swaps", db_index=False)
    job = models.CharField(max_length=200)
    number = models.IntegerField()  # among the swaps of this job id, from 1 in the order of arrival
    node = models.ForeignKey(Node, models.CASCADE, related_name="+")
    device = models.TextField(blank=True)  # empty if several were lost
    ranks = models.JSONField()
    spares = models.TextField()  # the nodes that took over, as a host list
    cause = models.CharField(max_length=10, choices=Cause)
    is_repeat = models.BooleanField(default=False)  # the corruption checks had singled out this device before
    step = models.BigIntegerField()
    resumed_at = models.FloatField()
    swap_seconds = models.FloatField()  # from detection until the step was committed at full width
    lost_seconds = models.FloatField()  # how much longer than usual that step took, detection included

    # Derived with the ledger.
    attempt = models.ForeignKey(Attempt, models.SET_NULL, null=True, related_name="swaps")
    gpu_hours_lost = models.FloatField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "job", "number"], name="one_swap_a_number")]

    def __str__(self) -> str:
        return f"swap {self.number} of job {self.job}"
