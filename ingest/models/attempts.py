"""Jobs, their attempts, and their diagnoses."""

from functools import cached_property

import msgspec
from django.db import models

from attribution.attempt import AttemptRecord
from attribution.diagnosis import DiagnosisResult
from ingest.models.clusters import Cluster, Node
from ingest.models.streams import Stream


class Job(models.Model):
    """Everything imported under one scheduler id. Its attempts are derived from it, so import order does not matter."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="jobs", db_index=False)
    scheduler_id = models.TextField()  # such as "4242" or "15_0"
    # Output that names no job is stored under a made-up id, which other such output may share.
    unnamed = models.BooleanField(default=False)
    records = models.BinaryField(default=b"")  # a JSON list of ingest.attempt_inputs.StoredRecord
    version = models.BigIntegerField(default=1)  # raised by every new input
    stale = models.BooleanField(default=True)  # the diagnoses are older than `version`

    class Meta:
        indexes = [
            models.Index(fields=["cluster", "scheduler_id"], condition=models.Q(unnamed=True), name="unnamed_jobs")
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["cluster", "scheduler_id"], condition=models.Q(unnamed=False), name="one_job_a_scheduler_id"
            )
        ]

    def __str__(self) -> str:
        return self.scheduler_id


class JobAlias(models.Model):
    """Another name by which output can point at a job: an array task's raw id, or the name of its output file."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="aliases")
    alias = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["alias", "job"], name="one_alias_a_job")]

    def __str__(self) -> str:
        return self.alias


class Attempt(models.Model):
    # A copy of the parent job's cluster, whose key is checked there.
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="attempts", db_index=False, db_constraint=False)
    parent_job = models.ForeignKey(Job, models.CASCADE, related_name="attempts")
    job = models.TextField()  # a copy of the parent job's `scheduler_id`
    number = models.IntegerField(default=1)
    provisional = models.BooleanField(default=False)  # known from its output alone

    record_json = models.JSONField(default=dict)  # read it through `record`
    name = models.TextField(blank=True)
    user = models.TextField(blank=True)
    account = models.TextField(blank=True)
    partition = models.TextField(blank=True)
    state = models.TextField(blank=True)
    submit = models.DateTimeField(null=True)
    start = models.DateTimeField(null=True)
    end = models.DateTimeField(null=True)
    when = models.DateTimeField()  # for ordering: the end, else the start, the submit time, or when it was first seen
    gpus = models.BigIntegerField(null=True)
    node_count = models.IntegerField(default=0)
    node_list = models.TextField(blank=True)  # folded: "gpu-[01-04]"
    nodes = models.ManyToManyField(Node, related_name="attempts", through="Allocation")
    other_hosts = models.ManyToManyField(Node, related_name="+")  # named by its output, but not by its record
    # The days from which node evidence is read for this attempt.
    first_day = models.DateField(null=True)
    last_day = models.DateField(null=True)
    pruned_at = models.DateTimeField(null=True)  # some of its evidence is gone, so it is not diagnosed again

    # The newest diagnosis, or null if there is none yet, and copies of the fields that lists filter by.
    # A diagnosis is deleted only with its attempt, so this key needs neither an index nor a check.
    diagnosis = models.ForeignKey(
        "Diagnosis", models.DO_NOTHING, null=True, related_name="+", db_index=False, db_constraint=False
    )
    outcome = models.CharField(max_length=20, default="unknown")
    sub_domain = models.CharField(max_length=20, blank=True)
    cause = models.TextField(blank=True)
    confidence = models.CharField(max_length=10, blank=True)
    summary = models.TextField(blank=True)

    class Meta:
        indexes = [
            models.Index(fields=["job"], opclasses=["text_pattern_ops"], name="attempts_by_job"),  # and its beginning
            models.Index(fields=["when", "id"]),
            models.Index(fields=["cluster", "id"]),
            models.Index(fields=["cluster", "when", "id"]),
            models.Index(fields=["cluster", "last_day"]),
            *(models.Index(fields=[by, "when"]) for by in ("outcome", "user", "account", "partition")),
            models.Index(fields=["confidence", "id"], condition=~models.Q(confidence="high"), name="unsure_attempts"),
        ]

    def __str__(self) -> str:
        return f"job {self.job}, attempt {self.number}"

    @cached_property
    def record(self) -> AttemptRecord:
        return msgspec.convert(self.record_json, AttemptRecord)


class Allocation(models.Model):
    """An attempt ran on a node. There are millions, each written with its attempt, so the keys go unchecked."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="+", db_constraint=False)
    node = models.ForeignKey(Node, models.CASCADE, related_name="+", db_index=False, db_constraint=False)

    class Meta:
        indexes = [models.Index(fields=["node", "attempt"])]

    def __str__(self) -> str:
        return f"attempt {self.attempt_id} on node {self.node_id}"


class OutputRange(models.Model):
    """The lines of a job's output that one attempt owns, both ends included."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="outputs")
    stream = models.ForeignKey(Stream, models.CASCADE, related_name="output_ranges")
    first_line = models.BigIntegerField()
    last_line = models.BigIntegerField()
    run_name = models.TextField(blank=True, default="")  # the id of the run that the attempt's output gives

    def __str__(self) -> str:
        return f"lines {self.first_line}-{self.last_line}"


class RootError(models.Model):
    """The template of the error that an attempt's newest diagnosis names, if that is a line of its own output."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="+")
    template = models.TextField()  # masked

    class Meta:
        indexes = [models.Index(fields=["template", "attempt"], name="root_errors_by_template")]

    def __str__(self) -> str:
        return self.template


class GoodAttemptUse(models.Model):
    """An attempt's diagnosis depends on its last good attempt, so it must follow when that changes, or first arrives.

    Only attempts with a doubtful error have a row. It repeats their `AttemptOrigin`, to be found without a join.
    """

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="+")
    cluster_id = models.BigIntegerField()
    job_id = models.BigIntegerField(db_index=True)
    user = models.TextField(blank=True)
    account = models.TextField(blank=True)
    name = models.TextField(blank=True)
    run_name = models.TextField(blank=True)
    began = models.DateTimeField()

    since = models.DateTimeField()  # a good attempt that ended before this would not be its last
    good_job_id = models.BigIntegerField(null=True, db_index=True)
    digest = models.CharField(max_length=32)  # of what the engine was told

    class Meta:
        indexes = [models.Index(fields=["user", "began"], name="good_attempt_uses_by_user")]

    def __str__(self) -> str:
        return f"last good attempt of attempt {self.pk}"


class Diagnosis(models.Model):
    """A diagnosis is never changed. A new row is added only when the engine's answer differs from the last."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="diagnoses")
    created_at = models.DateTimeField(auto_now_add=True)
    body = models.JSONField()  # as `firstfault diagnose --format json` gives it
    digest = models.CharField(max_length=64)  # of the body and the streams that it cites

    class Meta:
        verbose_name_plural = "diagnoses"

    def __str__(self) -> str:
        return self.answer.summary

    @cached_property
    def answer(self) -> DiagnosisResult:
        return msgspec.convert(self.body, DiagnosisResult)

    def streams_by_file(self) -> dict[str, int]:
        """The id of the stream behind each `file` that the evidence trail names."""
        return {cited.file: cited.stream_id for cited in self.cited_files.all()}


class CitedSymptom(models.Model):
    """The first line of each symptom in an attempt's newest diagnosis, so that a rule's page finds its attempts."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="+", db_constraint=False)
    when = models.DateTimeField()  # a copy of the attempt's
    symptom = models.TextField()
    rule = models.TextField()
    role = models.CharField(max_length=10)  # an EvidenceRole
    file = models.TextField()
    stream_id = models.BigIntegerField(null=True)  # a citation may outlive its file
    line = models.BigIntegerField(null=True)
    text = models.TextField()  # masked
    node = models.TextField(blank=True)

    class Meta:
        indexes = [
            models.Index(
                fields=["symptom", "when", "id"],
                opclasses=["text_pattern_ops", "timestamptz_ops", "int8_ops"],  # also for a family, such as `xid.`
                name="citations_by_symptom",
            )
        ]

    def __str__(self) -> str:
        return self.symptom


class CitedFile(models.Model):
    diagnosis = models.ForeignKey(Diagnosis, models.CASCADE, related_name="cited_files")
    file = models.TextField()
    stream = models.ForeignKey(Stream, models.CASCADE, related_name="citations")

    def __str__(self) -> str:
        return self.file
