"""Pruning and tidying, as hourly work."""

from itertools import islice

from more_itertools import ilen

from ingest.models import Cluster
from ingest.outbox.entries import enqueue
from ingest.store.discarding import discard_now
from ingest.store.free_space import store_is_short_of_room
from reliability.retention.pruning import policy_in_force, prune
from reliability.retention.tidying import tidy

# After this many, large uploads get their turn.
FILES_AT_A_TIME = 500


def prune_cluster(cluster_id: int) -> None:
    cluster = Cluster.objects.get(pk=cluster_id)
    pruned = ilen(islice(prune(cluster, policy_in_force()), FILES_AT_A_TIME))
    if store_is_short_of_room():
        discard_now(cluster_id)
    if pruned == FILES_AT_A_TIME or tidy(cluster):
        enqueue("reliability.tasks.prune", cluster_id)
