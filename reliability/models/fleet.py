"""What is compared across jobs, and what the comparison has found."""

from django.db import models
from django.db.models import Q
from django.utils import timezone

from ingest.models import Attempt, Cluster, Node
from reliability.models.incidents import Incident


class AttemptError(models.Model):
    """An attempt's error that either a program or a GPU can cause. It follows the diagnosis and overrides alone."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="gpu_error")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    node = models.ForeignKey(Node, models.CASCADE, null=True, related_name="+")  # null: it began in several processes
    # The rest are those of `reliability.fleet.errors.GpuError`.
    time = models.DateTimeField()
    gpu = models.TextField(blank=True)
    at_rank_0 = models.BooleanField()
    owner = models.TextField()
    signature = models.CharField(max_length=20, db_index=True)
    cause = models.TextField()
    nodes_in_job = models.IntegerField()
    gpus_per_node = models.BigIntegerField()
    excused = models.BooleanField()

    class Meta:
        indexes = [models.Index(fields=["cluster", "time"], name="gpu_errors_by_time")]

    def __str__(self) -> str:
        return f"error of attempt {self.pk}"


class AttemptFinding(models.Model):
    """What the comparison adds to an attempt's diagnosis. Its verdict has a copy while that applies."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="fleet_finding")
    node = models.ForeignKey(Node, models.CASCADE, related_name="+")
    body = models.JSONField()  # a `reliability.fleet.findings.Finding`

    def __str__(self) -> str:
        return f"finding on attempt {self.pk}"


class DismissedFinding(models.Model):
    """A person dismissed the incident that blamed this attempt's GPU. It lapses if the incident is opened again."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="dismissed_finding")
    incident = models.ForeignKey(Incident, models.CASCADE, related_name="dismissed_findings")

    def __str__(self) -> str:
        return f"dismissal of the finding on attempt {self.pk}"


class CandidateNode(models.Model):
    """A node with enough errors to be tested, so that other jobs in this period can change the result."""

    node = models.OneToOneField(Node, models.CASCADE, primary_key=True, related_name="+")
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    start = models.DateTimeField()
    end = models.DateTimeField()
    has_little_history = models.BooleanField(default=True)  # so even one more job matters

    def __str__(self) -> str:
        return f"candidate node {self.pk}"


class RepeatOffender(models.Model):
    """A node that had more faults than chance explains. It is excluded until a person clears it."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="repeat_offenders")
    node = models.ForeignKey(Node, models.CASCADE, related_name="+")
    found_at = models.DateTimeField(default=timezone.now)  # when it first had this many episodes
    episodes = models.IntegerField()
    expected = models.FloatField()
    cleared_at = models.DateTimeField(null=True)  # its faults are counted again from then

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["node"], condition=Q(cleared_at=None), name="one_offence_a_node")
        ]

    def __str__(self) -> str:
        return f"repeat offender {self.node_id}"
