"""The site's own rules, which every process of an instance reads from here."""

from django.db import models
from django.utils import timezone


class SiteRules(models.Model):
    """The files of a rule folder as they were loaded. The newest row holds the current rules."""

    folder = models.TextField()
    changed_ns = models.BigIntegerField()  # when the folder had last changed, by its file system's clock
    digest = models.CharField(max_length=64)  # of `packed`
    packed = models.BinaryField()  # the files' names and contents
    loaded_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name_plural = "site rules"

    def __str__(self) -> str:
        return f"the rules of {self.folder}"
