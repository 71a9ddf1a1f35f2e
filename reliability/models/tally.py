"""Sums of GPU time. All of it is derived, and `firstfault rebuild` makes it anew."""

from django.db import models

from ingest.models import Cluster


class LedgerEntry(models.Model):
    """What one attempt adds to the rollups. It is kept to take that away again, and to sum up parts of days."""

    attempt_id = models.BigIntegerField(primary_key=True)
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False, db_constraint=False)
    start = models.FloatField()  # all that it adds lies between these, both included
    end = models.FloatField()
    long = models.BooleanField()  # over a day: the others are found by their end alone
    running = models.BooleanField()
    loss = models.FloatField(null=True)  # in GPU-hours, for an attempt of a run
    loss_estimated = models.BooleanField()
    packed = models.BinaryField()  # an Entry

    class Meta:
        verbose_name_plural = "ledger entries"
        indexes = [
            models.Index(fields=["cluster", "end"]),
            models.Index(fields=["cluster", "end"], condition=models.Q(long=True), name="long_entries"),
            models.Index(fields=["cluster"], condition=models.Q(running=True), name="running_entries"),
        ]

    def __str__(self) -> str:
        return f"entry of attempt {self.pk}"


class Sliced(models.Model):
    """What figures are filtered and broken down by."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False, db_constraint=False)
    partition = models.TextField(blank=True)
    account = models.TextField(blank=True)
    user = models.TextField(blank=True)
    size = models.IntegerField()  # see `size_class`
    sub_domain = models.CharField(max_length=20, blank=True)  # only losses and interruptions have one

    class Meta:
        abstract = True


class Rollup(Sliced):
    """One day or month in the cluster's zone. Whole numbers, so that adding and taking away leave no error behind."""

    class Detail(models.IntegerChoices):
        """Which names it is kept apart by. A question reads the least detail that can answer it."""

        NONE = 0
        TEAMS = 1  # partitions and accounts
        USERS = 2  # and users too

    detail = models.SmallIntegerField(choices=Detail)
    monthly = models.BooleanField()
    day = models.DateField()  # a month's first
    key = models.CharField(max_length=24)  # a hash of the slice, whose names could be too long for one index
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


class Resume(Sliced):
    """A run made progress again after this attempt's interruption."""

    attempt_id = models.BigIntegerField(db_index=True)
    at = models.FloatField()
    seconds = models.FloatField()

    class Meta:
        indexes = [models.Index(fields=["cluster", "at"])]

    def __str__(self) -> str:
        return f"resume of attempt {self.attempt_id}"
