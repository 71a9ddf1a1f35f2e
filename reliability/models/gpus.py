"""What people record about a GPU."""

from django.db import models
from django.utils import timezone

from ingest.models import Cluster


class RmaUpdate(models.Model):
    """One step of a GPU's return to its vendor. The newest gives its status. It is never changed."""

    class Status(models.TextChoices):
        NONE = "none", "No RMA"
        REQUESTED = "requested", "RMA requested"
        APPROVED = "approved", "RMA approved"
        SHIPPED = "shipped", "Sent to the vendor"
        REPLACED = "replaced", "Replaced by the vendor"
        REPAIRED = "repaired", "Repaired by the vendor"
        REJECTED = "rejected", "RMA rejected"

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="rma_updates")  # where the GPU was last seen
    gpu = models.TextField(db_index=True)  # its serial number, or its UUID if that was not yet known
    status = models.CharField(max_length=10, choices=Status)
    reference = models.TextField(blank=True)  # the vendor's number for the case
    note = models.TextField(blank=True)
    author = models.TextField()
    at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.gpu}: {self.status}"
