"""The kinds of work that this app does. Only a process that runs work imports this."""

from collections.abc import Callable

from ingest.demo.loading import SIMULATE_REVIEWS
from ingest.work.leases import Lease
from reliability.acting.automatic import DRAIN_FAULTY_NODES, drain_faulty_nodes
from reliability.acting.requests import EXPIRE_ACTION, expire_action
from reliability.alerts.raising import RAISE_ALERTS, raise_alerts
from reliability.demo import SIMULATE_REPORTS, simulate_reviews
from reliability.grouping.ageing import AGE_OUTAGES, age_outages
from reliability.grouping.regroup import regroup
from reliability.grouping.requests import REGROUP
from reliability.outages.deriving import derive_outages
from reliability.outages.requests import DERIVE_OUTAGES
from reliability.probing.receiving import WATCH_PROBES
from reliability.probing.watching import FORGET_PROBES, forget_probes, watch_probes
from reliability.reports.demo import simulate_reports
from reliability.reports.scheduling import KEEP_SCHEDULE, keep_schedule
from reliability.retention.work import PRUNE, prune_cluster
from reliability.tally.requests import TALLY
from reliability.tally.work import tally
from reliability.unexplained import FIND_UNEXPLAINED, find_unexplained

HANDLERS: dict[str, Callable[[Lease], None]] = {
    DRAIN_FAULTY_NODES: drain_faulty_nodes,
    EXPIRE_ACTION: expire_action,
    FIND_UNEXPLAINED: find_unexplained,
    PRUNE: prune_cluster,
    REGROUP: regroup,
    WATCH_PROBES: watch_probes,
    FORGET_PROBES: forget_probes,
    AGE_OUTAGES: age_outages,
    TALLY: tally,
    RAISE_ALERTS: raise_alerts,
    KEEP_SCHEDULE: keep_schedule,
    SIMULATE_REPORTS: simulate_reports,
    SIMULATE_REVIEWS: simulate_reviews,
    DERIVE_OUTAGES: derive_outages,
}
