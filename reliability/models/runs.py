"""Reported progress, runs, the ledger and the rollups. `firstfault rebuild` remakes all but the first.

Derived rows refer to their attempt by a plain id. They outlive the attempt, which is how its deletion is noticed.
"""

from django.db import models

from ingest.models import Cluster


class ReportedProgress(models.Model):
    """Progress that a job reported itself. It belongs to whichever attempt of that job was running at its time."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    job = models.CharField(max_length=200)
    time = models.DateTimeField()
    kind = models.CharField(max_length=10)  # a ProgressKind
    step = models.BigIntegerField(null=True)
    seconds = models.FloatField(null=True)
    run = models.CharField(max_length=200, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["cluster", "job", "time", "kind"], name="one_progress_point_a_moment")
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.step}"


class TrainingAttempt(models.Model):
    """An attempt that has output, reported progress or a requeue, and so may be part of a run."""

    attempt_id = models.BigIntegerField(primary_key=True)
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    family = models.CharField(max_length=33)  # a digest of the run id, or of owner and name; a run stays in one family
    start = models.FloatField()
    end = models.FloatField()
    run_id = models.BigIntegerField(db_index=True)
    packed_attempt = models.BinaryField()  # in MessagePack: a RunCandidate, a RunLink and an AttemptProgress
    packed_link = models.BinaryField()
    packed_progress = models.BinaryField()

    class Meta:
        indexes = [models.Index(fields=["family", "end"], name="training_by_family")]

    def __str__(self) -> str:
        return f"training of attempt {self.pk}"


class Run(models.Model):
    """The attempts of one training effort. A run exists where progress was measured or several attempts are linked."""

    id = models.BigIntegerField(primary_key=True)  # the id of its first attempt
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="runs", db_index=False)
    name = models.TextField(blank=True)  # the id that its jobs gave, else their name
    user = models.TextField(blank=True)
    account = models.TextField(blank=True)
    partition = models.TextField(blank=True)
    size = models.IntegerField()
    shared = models.BooleanField(default=False)  # its attempts have more than one user or account
    start = models.DateTimeField()
    end = models.DateTimeField()  # of what is known so far
    running = models.BooleanField(default=False)
    attempt_count = models.IntegerField()
    gpus = models.BigIntegerField()  # of its last attempt
    goodput = models.FloatField(null=True)
    gpu_hours_lost = models.FloatField()

    class Meta:
        indexes = [models.Index(fields=["cluster", "end"]), models.Index(fields=["cluster", "gpu_hours_lost", "id"])]

    def __str__(self) -> str:
        return f"run {self.pk}"


class LedgerEntry(models.Model):
    """What one attempt adds to the rollups. It is kept to subtract that again, and to sum parts of days."""

    attempt_id = models.BigIntegerField(primary_key=True)  # or, a `slowdown_key` or a `swap_key`
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False, db_constraint=False)
    start = models.FloatField()  # all that it adds lies between these, both included
    end = models.FloatField()
    long = models.BooleanField()  # longer than a day; shorter entries are found by their end alone
    running = models.BooleanField()
    loss = models.FloatField(null=True)  # in GPU-hours, for an attempt of a run
    loss_estimated = models.BooleanField()
    packed = models.BinaryField()  # an AttemptUsage in MessagePack

    class Meta:
        verbose_name_plural = "ledger entries"
        indexes = [
            models.Index(fields=["cluster", "end"]),
            models.Index(fields=["cluster", "end", "start"], condition=models.Q(long=True), name="long_entries"),
            models.Index(fields=["cluster"], condition=models.Q(running=True), name="running_entries"),
        ]

    def __str__(self) -> str:
        return f"entry of attempt {self.pk}"


class RollupDimensions(models.Model):
    """The columns that figures are filtered and broken down by."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False, db_constraint=False)
    partition = models.TextField(blank=True)
    account = models.TextField(blank=True)
    user = models.TextField(blank=True)
    size = models.IntegerField()  # see `size_class`
    sub_domain = models.CharField(max_length=20, blank=True)  # only losses and interruptions have one

    class Meta:
        abstract = True


class Rollup(RollupDimensions):
    """The sums for one day or month in the cluster's zone. Integers, so that subtracting leaves no rounding error."""

    class Detail(models.IntegerChoices):
        """Which dimensions the rollup is split by. A query reads the least detail that can answer it."""

        NONE = 0
        TEAMS = 1  # partitions and accounts
        USERS = 2  # and users too

    detail = models.SmallIntegerField(choices=Detail)
    monthly = models.BooleanField()
    day = models.DateField()  # a month's first
    key = models.CharField(max_length=24)  # a hash of the dimensions, whose names could be too long for one index
    # GPU-milliseconds
    allocated = models.BigIntegerField()
    measured = models.BigIntegerField()
    productive = models.BigIntegerField()
    checkpoint = models.BigIntegerField()
    lost_work = models.BigIntegerField()
    recovery = models.BigIntegerField()
    startup = models.BigIntegerField()
    parked = models.BigIntegerField()
    unobserved = models.BigIntegerField()
    estimated = models.BigIntegerField()
    runtime = models.BigIntegerField()  # milliseconds
    interruptions = models.BigIntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["cluster", "detail", "monthly", "day", "key"], name="one_rollup_a_slice")
        ]
        indexes = [
            models.Index(fields=["account", "monthly", "day"], condition=models.Q(detail=1), name="rollups_of_teams"),
            models.Index(fields=["user", "monthly", "day"], condition=models.Q(detail=2), name="rollups_of_users"),
        ]

    def __str__(self) -> str:
        return str(self.day)


class LossEntry(RollupDimensions):
    """The loss in one ledger entry, as columns that can be listed and summed. An attempt with none has no row."""

    attempt_id = models.BigIntegerField(primary_key=True)
    cause = models.TextField(blank=True)
    start = models.FloatField()  # these two are the ledger entry's
    end = models.FloatField()
    stopped_at = models.FloatField()
    # GPU-milliseconds
    lost_work = models.BigIntegerField()
    recovery = models.BigIntegerField()
    estimated = models.BigIntegerField()
    interruptions = models.BigIntegerField()

    class Meta:
        verbose_name_plural = "loss entries"
        indexes = [
            # It holds all that the whole cluster's figures ask of a loss, so a year is read from the index alone.
            models.Index(
                fields=[
                    *("cluster", "end", "start", "stopped_at"),
                    *("lost_work", "recovery", "estimated", "sub_domain", "cause"),
                ],
                name="losses_by_end",
            )
        ]

    def __str__(self) -> str:
        return f"loss of attempt {self.pk}"


class RunResumption(RollupDimensions):
    """A run made progress again after this attempt's interruption."""

    attempt_id = models.BigIntegerField(db_index=True)
    at = models.FloatField()
    seconds = models.FloatField()

    class Meta:
        indexes = [models.Index(fields=["cluster", "at"], name="resumptions_by_time")]

    def __str__(self) -> str:
        return f"resume of attempt {self.attempt_id}"
