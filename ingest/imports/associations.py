"""Saving a list of Slurm's associations in the place of the cluster's last one."""

from collections.abc import Sequence
from datetime import timedelta

from ingest.bulk import insert_rows
from ingest.collectors.slurm.associations import PATH_PREFIX
from ingest.locks import lock_keys
from ingest.models import Association, AssociationList, Cluster, Upload
from ingest.readers.results import AssociationRecord, UnreadableError, quoted

COLLECTED_LIST_LIFETIME = timedelta(hours=24)
MAX_CLUSTERS_NAMED = 5


def check_origin(upload: Upload, path: str, only_path: str) -> None:
    """Any user can leave such a table in a folder that is imported or collected. Raises UnreadableError."""
    if not (path.startswith(PATH_PREFIX) if upload.feed_id else path == only_path):
        raise UnreadableError(
            "it lists Slurm's associations, which decide who sees which jobs. "
            "If it is the cluster's whole list, import it alone, and not in an archive."
        )


def own_associations(upload: Upload, records: Sequence[AssociationRecord]) -> set[tuple[str, str]]:
    """The users and accounts of the upload's cluster, since sacctmgr lists every cluster's. Raises UnreadableError."""
    names = sorted({record.cluster for record in records})
    own = [name for name in names if upload.cluster.is_named(name)]
    # A cluster may have another name here than in Slurm. A collector asks only for its own.
    if not own and len(names) == 1 and (upload.feed_id or not Cluster.objects.filter(name=names[0]).exists()):
        own = names
    if not own:
        raise UnreadableError(
            f"it lists the associations of {', '.join(map(quoted, names[:MAX_CLUSTERS_NAMED]))}, and not those of "
            f"{upload.cluster}. Add cluster=NAME to the sacctmgr command, with Slurm's name for this cluster."
        )
    return {(record.user, record.account) for record in records if record.cluster in own and record.user}


def save_associations(upload: Upload, pairs: set[tuple[str, str]]) -> None:
    """Call it in a transaction. A list that was sent before the stored one changes nothing."""
    lock_keys(upload.cluster_id, "associations")
    if AssociationList.objects.filter(cluster=upload.cluster_id, sent_at__gt=upload.created_at).exists():
        return
    expires_at = upload.created_at + COLLECTED_LIST_LIFETIME if upload.feed_id else None
    listing, _ = AssociationList.objects.update_or_create(
        cluster_id=upload.cluster_id, defaults={"sent_at": upload.created_at, "expires_at": expires_at}
    )
    held = {(user, account): pk for pk, user, account in listing.associations.values_list("pk", "user", "account")}
    Association.objects.filter(pk__among=[pk for pair, pk in held.items() if pair not in pairs]).delete()
    insert_rows(Association, ("listing", "user", "account"), ((listing.pk, *pair) for pair in pairs - held.keys()))
