"""The site's own rules, which every process of an instance reads from here."""

import msgspec
from django.db import models
from django.utils import timezone

from attribution.ruleset import RuleFile
from ingest.models.clusters import Cluster

ABOVE_ALL_IDS = 2**63 - 1


class SiteRules(models.Model):
    """The files of a rule folder as they were loaded, and the saved rules. The newest row holds the current rules."""

    folder = models.TextField()  # empty if none has been loaded
    changed_ns = models.BigIntegerField()  # when the folder had last changed, by its file system's clock
    digest = models.CharField(max_length=64)  # of `packed`
    packed = models.BinaryField()  # the files' names and contents
    # The same two for the rules that were saved through a page or the API.
    saved_digest = models.CharField(max_length=64, default="")
    saved_packed = models.BinaryField(default=b"")
    loaded_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name_plural = "site rules"

    def __str__(self) -> str:
        return f"the rules of {self.folder}"

    @property
    def files(self) -> list[RuleFile]:
        return [*self.saved_files, *self.folder_files]

    @property
    def folder_files(self) -> list[RuleFile]:
        return _unpacked(self.packed)

    @property
    def saved_files(self) -> list[RuleFile]:
        return _unpacked(self.saved_packed)


class RuleRollout(models.Model):
    """How far back a change of the rules has been applied to a cluster's history. It is deleted when that is done."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    before = models.ForeignKey(SiteRules, models.CASCADE, null=True, related_name="+")  # null: the built-in rules alone
    # Only the streams and the jobs with lower ids are left.
    last_stream = models.BigIntegerField(default=ABOVE_ALL_IDS)
    last_job = models.BigIntegerField(default=ABOVE_ALL_IDS)

    def __str__(self) -> str:
        return f"rollout {self.pk}"


def _unpacked(packed: bytes | memoryview) -> list[RuleFile]:
    return msgspec.msgpack.decode(packed, type=list[RuleFile]) if packed else []
