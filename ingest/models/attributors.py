"""The open sessions of the Attribution v2 protocol. Nothing here is evidence until an attribution is fetched."""

from django.db import models

from ingest.models.clusters import Cluster


class Attributor(models.Model):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="attributors")
    owner_key = models.CharField(max_length=100)  # only the token that opened it can reach it
    public_id = models.BigIntegerField()
    workload = models.BinaryField()  # as JSON
    size = models.BigIntegerField(default=0)  # of its observations, unpacked
    imported = models.IntegerField(null=True)  # how many of its observations have been imported as evidence
    used_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner_key", "public_id"], name="one_attributor_a_request")]

    def __str__(self) -> str:
        return str(self.public_id)


class AttributorObservation(models.Model):
    attributor = models.ForeignKey(Attributor, models.CASCADE, related_name="observations", db_index=False)
    public_id = models.BigIntegerField()
    source = models.CharField(max_length=20)
    packed = models.BinaryField()  # the entries that were accepted

    class Meta:
        constraints = [models.UniqueConstraint(fields=["attributor", "public_id"], name="one_observation_a_request")]

    def __str__(self) -> str:
        return str(self.public_id)
