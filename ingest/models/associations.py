"""Slurm's associations: which users belong to which accounts on a cluster."""

from django.db import models

from ingest.models.clusters import Cluster


class AssociationList(models.Model):
    """The newest list that a cluster has been sent. It replaces the one before it."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    sent_at = models.DateTimeField()
    expires_at = models.DateTimeField(null=True)  # of a collector's list, so that a dead collector keeps nobody in

    def __str__(self) -> str:
        return f"associations of {self.cluster}"


class Association(models.Model):
    listing = models.ForeignKey(AssociationList, models.CASCADE, related_name="associations")
    user = models.TextField()
    account = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "listing", "account"], name="one_association_a_pair")]

    def __str__(self) -> str:
        return f"{self.user} in {self.account}"
