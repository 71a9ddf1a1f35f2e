"""A GPU's RMA: its return to the vendor, as reviewers record it."""

from datetime import datetime

from django.core.exceptions import ValidationError
from msgspec import Struct

from ingest.locks import lock_keys, retry_on_deadlock
from reliability import audit
from reliability.gpus.identity import Gpu
from reliability.models import RmaUpdate
from reliability.review.validation import ConflictError, checked_text

MAX_REFERENCE_LENGTH = 200
Status = RmaUpdate.Status


class Rma(Struct, frozen=True):
    """`revision` is 0 until somebody sets a status."""

    status: str = Status.NONE.value
    reference: str = ""
    note: str = ""
    author: str = ""
    at: datetime | None = None
    revision: int = 0

    @property
    def title(self) -> str:
        return str(Status(self.status).label)


def rma_of(update: RmaUpdate) -> Rma:
    return Rma(update.status, update.reference, update.note, update.author, update.at, update.pk)


def rma_history(gpu: Gpu) -> list[Rma]:
    """The newest first."""
    return [rma_of(update) for update in RmaUpdate.objects.filter(gpu__in=gpu.names).order_by("-pk")]


def current_rma(gpu: Gpu) -> Rma:
    return next(iter(rma_history(gpu)), Rma())


@retry_on_deadlock
def set_rma(
    actor: audit.Actor, gpu: Gpu, status: str, reference: str | None = None, note: str = "", revision: int | None = None
) -> bool:
    """Returns whether anything changed. With no `reference` it stays, and `revision` is the one that was shown."""
    node = gpu.last_node
    lock_keys(node.cluster_id, "gpu", [gpu.id])
    before, note = current_rma(gpu), checked_text(note, "note")
    reference = before.reference if reference is None else " ".join(checked_text(reference, "reference").split())
    if len(reference) > MAX_REFERENCE_LENGTH:
        raise ValidationError(
            f"The reference is longer than {MAX_REFERENCE_LENGTH} characters. Put the rest in the note."
        )
    after = Rma(status, "" if status == Status.NONE else reference, note)
    if (after.status, after.reference) == (before.status, before.reference) and note in ("", before.note):
        return False
    if revision not in (None, before.revision):
        raise ConflictError(f"{before.author} has meanwhile set this to “{before.title}”. Save again to replace that.")
    RmaUpdate.objects.create(
        cluster_id=node.cluster_id, gpu=gpu.id, status=status, reference=after.reference, note=note, author=str(actor)
    )
    changes = audit.differences(*({"status": one.title, "reference": one.reference} for one in (before, after)))
    changes = {f"rma_{name}": values for name, values in changes.items()}
    audit.record(
        actor, "gpu.rma_changed", f"Set GPU {gpu.id} to “{after.title}”.", reason=note, changes=changes, node=node
    )
    return True
