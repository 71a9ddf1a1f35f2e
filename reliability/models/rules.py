"""The rules that admins saved, with their versions, and what proposals for new rules are made from."""

from django.db import models
from django.utils import timezone

from ingest.models import Stream
from ingest.models.fields import NameField
from reliability.models.verdicts import Override

MAX_RULE_NAME_LENGTH = 100


class SavedRule(models.Model):
    """A named rule file that was saved through a page or the API. It applies to every cluster, and is never deleted."""

    name = NameField(max_length=MAX_RULE_NAME_LENGTH, unique=True)
    # These four are copied from its newest version.
    version = models.IntegerField(default=0)
    toml = models.TextField(blank=True)
    author = models.TextField()
    saved_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name

    @property
    def removed(self) -> bool:
        return not self.toml


class SavedRuleVersion(models.Model):
    """It is never changed. Rolling back and removing add a version too."""

    rule = models.ForeignKey(SavedRule, models.CASCADE, related_name="versions", db_index=False)
    number = models.IntegerField()
    toml = models.TextField(blank=True)  # empty where the rule was removed
    restores = models.IntegerField(null=True)  # the number of the version that it rolls back to
    author = models.TextField()
    author_key = models.CharField(max_length=50)
    saved_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["rule", "number"], name="one_rule_version_a_number")]

    def __str__(self) -> str:
        return f"version {self.number}"


class ReviewedError(models.Model):
    """The error line of an attempt that a reviewer overrode or confirmed. The shape is empty if it has none."""

    override = models.OneToOneField(Override, models.CASCADE, primary_key=True, related_name="error")
    stream = models.ForeignKey(Stream, models.SET_NULL, null=True, related_name="+")
    line = models.BigIntegerField(null=True)
    source = models.CharField(max_length=10, blank=True)  # "job" or "syslog"
    text = models.TextField(blank=True)  # masked
    shape = models.TextField(blank=True)  # the text without what varies from job to job

    def __str__(self) -> str:
        return self.shape


class DeclinedProposal(models.Model):
    key = models.CharField(max_length=16, primary_key=True)  # a hash, so that no log text outlives its cluster here
    declined_by = models.TextField()

    def __str__(self) -> str:
        return self.key
