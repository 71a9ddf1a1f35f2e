"""Telling whether node evidence or topology has arrived since it was last read."""

from typing import Literal, NamedTuple

from django.db.models import F

from ingest.models import Revision


class Seen(NamedTuple):
    evidence: int = 0
    topology: int = 0


def revision_of(cluster_id: int) -> Seen:
    return Seen(*next(iter(Revision.objects.filter(pk=cluster_id).values_list(*Seen._fields)), ()))


def revise(cluster_id: int, what: Literal["evidence", "topology"]) -> None:
    """Call it while `writing` the change."""
    if not Revision.objects.filter(pk=cluster_id).update(**{what: F(what) + 1}):
        Revision.objects.create(cluster_id=cluster_id, **{what: 1})
