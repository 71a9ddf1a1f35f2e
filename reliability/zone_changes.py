"""Following a change of a cluster's time zone."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from django.dispatch import receiver

from ingest.bulk import update_rows
from ingest.signals import states_moved, zone_changed
from reliability.models import Outage, OutageEdit
from reliability.tally.work import rebuild_runs


@receiver(zone_changed)
def tally_again(cluster_id: int, **_: Any) -> None:
    """The rollups are by the days of the old zone."""
    rebuild_runs(cluster_id)


@receiver(states_moved)
def move_outages(moved: Mapping[int, Mapping[datetime, datetime]], **_: Any) -> None:
    """An outage, and a reviewer's correction to one, are known by their start. So they go where their records went."""
    outages = Outage.objects.filter(node__among=moved.keys()).values_list("pk", "node", "start", "end")
    rows = [
        (pk, new, end and end + (new - start)) for pk, node, start, end in outages if (new := moved[node].get(start))
    ]
    update_rows(Outage, ["start", "end"], rows)
    edits = OutageEdit.objects.filter(node__among=moved.keys()).values_list("pk", "node", "corrects")
    update_rows(OutageEdit, ["corrects"], [(pk, moved[node][at]) for pk, node, at in edits if at and at in moved[node]])
