"""Evidence files as they were received, and their scans."""

from django.db import models

from ingest.models.clusters import Cluster

FOLLOWED = "followed"  # the format of a log that a feed sends piece by piece


class Stream(models.Model):
    """One file, which may grow. Other content under the same path is another generation."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="streams", db_index=False)
    path = models.TextField()
    generation = models.IntegerField(default=1)
    host = models.TextField(blank=True)  # read from the path
    kind = models.CharField(max_length=40)  # a FileKind
    format = models.TextField(blank=True)
    size = models.BigIntegerField(default=0)
    lines = models.BigIntegerField(default=0)
    head = models.TextField(blank=True)  # the first bytes in hex, to find what a new file may continue
    digest = models.CharField(max_length=64, blank=True)  # of its segments' hashes
    updated_at = models.DateTimeField(auto_now=True)
    pruned_at = models.DateTimeField(null=True)  # since then it has no segments, only kept lines
    timezone = models.CharField(
        max_length=64, blank=True
    )  # in which a table's times were read; blank if all gave theirs
    utc_offset = models.IntegerField(null=True)  # in seconds, if its times are written with one other than UTC's
    dated_near = models.DateTimeField(null=True)  # a node log's lines with no year are read in the year nearest to this

    # For job output: its job, and the id of the job that it was uploaded with if it names none itself.
    job = models.ForeignKey("Job", models.SET_NULL, null=True, related_name="streams")
    came_with = models.TextField(blank=True)
    # For followed output: the start of the attempt that began it, and when it was last written to.
    begun_at = models.DateTimeField(null=True)
    written_at = models.DateTimeField(null=True)
    lag = models.FloatField(null=True)  # for a followed node log, as in `Evidence`

    class Meta:
        indexes = [
            models.Index(fields=["cluster", "pruned_at", "updated_at"]),
            models.Index(fields=["digest"]),
            models.Index(
                fields=["cluster", "id"], condition=models.Q(utc_offset__isnull=False), name="streams_with_offsets"
            ),
        ]
        constraints = [
            models.UniqueConstraint(fields=["cluster", "path", "generation"], name="one_stream_a_generation")
        ]

    def __str__(self) -> str:
        return self.path


class IndexShard(models.Model):
    """A part of the search index. Each of its columns stands for a frame of a log, or for several small logs."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="index_shards")
    version = models.CharField(max_length=64)  # of the terms, and of the masking that the text went through
    is_open = models.BooleanField(default=True)  # only a cluster's newest shard takes more columns
    starts = models.JSONField(default=list)  # for each column, the first column of its segments
    size = models.BigIntegerField(default=0)  # the bytes of log that were indexed
    # The lowest and the highest id of its streams.
    first_stream = models.BigIntegerField()
    last_stream = models.BigIntegerField()

    def __str__(self) -> str:
        return f"shard {self.pk}"


class Postings(models.Model):
    """For a range of terms, the columns of a shard that hold each, as one roaring bitmap."""

    shard = models.ForeignKey(IndexShard, models.CASCADE, related_name="postings", db_index=False)
    part = models.IntegerField()
    bitmap = models.BinaryField()

    class Meta:
        verbose_name_plural = "postings"
        constraints = [models.UniqueConstraint(fields=["shard", "part"], name="one_postings_a_part")]

    def __str__(self) -> str:
        return f"part {self.part} of shard {self.shard_id}"


class Segment(models.Model):
    """A run of a stream's bytes, stored under its SHA-256 as zstd frames."""

    stream = models.ForeignKey(Stream, models.CASCADE, related_name="segments", db_index=False)
    offset = models.BigIntegerField()
    size = models.IntegerField()
    sha256 = models.CharField(max_length=64, db_index=True)
    newlines_before = models.BigIntegerField()
    newlines = models.JSONField()  # how many each frame holds
    inline = models.BinaryField(null=True)  # the open end of a followed log has no file yet
    shard = models.ForeignKey(IndexShard, models.SET_NULL, null=True, related_name="segments")  # null until indexed
    column = models.BigIntegerField(null=True, db_index=True)  # of its first frame, counted over all shards

    class Meta:
        constraints = [models.UniqueConstraint(fields=["stream", "offset"], name="one_segment_an_offset")]

    def __str__(self) -> str:
        return self.sha256


class KeptLine(models.Model):
    """A line that outlives its pruned file."""

    stream = models.ForeignKey(Stream, models.CASCADE, related_name="kept_lines", db_index=False)
    number = models.BigIntegerField()
    text = models.TextField()  # masked
    cut = models.BooleanField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["stream", "number"], name="one_kept_line_a_number")]

    def __str__(self) -> str:
        return self.text


class StoredScan(models.Model):
    """What one rule set found in a stream. The matches of node evidence are rows of NodeEvent instead."""

    stream = models.OneToOneField(Stream, models.CASCADE, primary_key=True, related_name="scan")
    ruleset = models.CharField(max_length=64)
    outline = models.BinaryField()  # the scan without its matches, marks and placements
    whole = models.BinaryField(default=b"")

    def __str__(self) -> str:
        return self.ruleset


class StreamHint(models.Model):
    """A job id or alias that this output may belong to. A record that arrives later finds the output by it."""

    stream = models.ForeignKey(Stream, models.CASCADE, related_name="hints")
    hint = models.TextField(db_index=True)

    def __str__(self) -> str:
        return self.hint
