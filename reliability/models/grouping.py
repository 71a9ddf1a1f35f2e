"""What grouping keeps for itself, so that a change makes it read only that change's neighbours."""

from django.db import models

from ingest.models import Cluster


class StoredTie(models.Model):
    """A `Tie` as it was last grouped. It outlives its member, which is how a deletion is noticed."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False, db_constraint=False)
    key = models.CharField(max_length=80)
    start = models.DateTimeField()
    end = models.DateTimeField()
    member_kind = models.CharField(max_length=10)
    member_id = models.BigIntegerField()
    incident_id = models.BigIntegerField(db_index=True)
    pinned = models.BooleanField(default=False)
    role = models.CharField(max_length=10)
    place = models.CharField(max_length=20, blank=True)

    class Meta:
        indexes = [models.Index(fields=["key", "end"]), models.Index(fields=["member_id", "member_kind"])]

    def __str__(self) -> str:
        return self.key
