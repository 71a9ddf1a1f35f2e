"""The simulated cluster's collectors. They exist only as rows, and contact nothing."""

from django.utils import timezone

from ingest.collectors.messages import ActionResult
from ingest.demo import collectors
from ingest.models import Cluster
from ingest.outbox.claims import atomic
from reliability.drains.actions import exchange_orders
from reliability.models import Outage


class SimulatedCollector:
    key = "simulated collector"

    def __str__(self) -> str:
        return "Simulated collector"


COLLECTOR = SimulatedCollector()


def simulate_collectors(cluster_id: int) -> None:
    """Keep the feeds in contact, and carry out the drains and returns that are waiting."""
    if not (cluster := Cluster.objects.filter(pk=cluster_id, simulated=True).first()):
        return
    repairs = Outage.objects.filter(cluster=cluster, node__name=collectors.QUIET_NODE, end__gt=cluster.created_at)
    with atomic():
        feed = collectors.make_contact(cluster, is_repaired=repairs.filter(end__lte=timezone.now()).exists())
        results: list[ActionResult] = []
        while orders := exchange_orders(feed, results, COLLECTOR):
            results = [collectors.carry_out(feed, order) for order in orders]
