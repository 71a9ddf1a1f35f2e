"""The map of a fleet, coloured by each node's status now or, given a period, by its failures."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from reliability.drains.progress import count_pending
from reliability.nodes.ranking import MAX_WORST, SEVERITY, failure_levels, worst_nodes
from reliability.nodes.status import (
    FAULTY,
    FleetMap,
    Grouping,
    NodeGroup,
    NodeStatus,
    NodeSummary,
    fleet_map,
    machines,
    node_summaries,
)
from webapp.accounts.permissions import for_fleet_viewers
from webapp.pages.filters import fleet_context
from webapp.pages.labels import NODE_STATUS_BADGES, FilterChoice
from webapp.pages.periods import fleet_period

# A larger fleet gets a square for each block, and only its worst blocks are drawn node by node.
MAX_DRAWN_NODES = 1200


@for_fleet_viewers
@require_safe
def map_page(request: HttpRequest) -> HttpResponse:
    fleet_page = fleet_context(request)
    period = fleet_period(request, fleet_page.cluster)
    of_cluster = machines().filter(cluster=fleet_page.cluster)
    nodes = node_summaries(of_cluster, period.window, with_failures=period.is_chosen, with_downtime=False)
    fleet = fleet_map(nodes, next((by for by in Grouping if by == request.GET.get("by")), None))
    only_usable = request.GET.get("only") == "usable"
    groups = [group for group in fleet.groups if group.placed and group.whole] if only_usable else fleet.groups
    is_large = len(nodes) > MAX_DRAWN_NODES
    affected = (_with_failures(groups) if period.is_chosen else _not_usable(groups)) if is_large else []
    sizes = accumulate(len(group.nodes) for group in affected)
    worst_groups = [group for group, size in zip(affected, sizes, strict=True) if size <= MAX_DRAWN_NODES]
    context = {
        **fleet_page._asdict(),
        "fleet": fleet,
        "period": period,
        "has_both": any(node.block for node in nodes) and any(node.rack for node in nodes),
        "only_usable": only_usable,
        "is_large": is_large,
        "groups": groups,
        "drawn": worst_groups if is_large else groups,
        "affected": len(affected),
        "pending": count_pending(fleet_page.cluster),
        **(_failures_context(nodes) if period.is_chosen else _status_context(nodes, fleet)),
    }
    return render(request, "nodes/map.html", context)


def _with_failures(groups: Sequence[NodeGroup]) -> list[NodeGroup]:
    failed = (group for group in groups if group.most_failures)
    return sorted(failed, key=lambda group: (-group.most_failures, -group.failed_nodes))


def _not_usable(groups: Sequence[NodeGroup]) -> list[NodeGroup]:
    broken = (group for group in groups if not group.whole)
    return sorted(broken, key=lambda group: (SEVERITY[group.worst_status], group.usable - len(group.nodes)))


def _failures_context(nodes: Sequence[NodeSummary]) -> dict[str, Any]:
    return {
        "levels": failure_levels(nodes),
        "worst": worst_nodes(nodes),
        "node_count": len(nodes),
        "failed": sum(node.failures > 0 for node in nodes),
        "failed_again": sum(node.failures > 1 for node in nodes),
    }


def _status_context(nodes: Sequence[NodeSummary], fleet: FleetMap) -> dict[str, Any]:
    faulty = [node for node in nodes if node.status in FAULTY]
    faulty.sort(key=lambda node: (node.status is NodeStatus.SUSPECT, node.since or 0), reverse=True)
    return {
        "serving": len(nodes) - fleet.statuses[NodeStatus.RETIRED],
        "usable": sum(group.usable for group in fleet.groups),
        "legend": [
            FilterChoice(status, NODE_STATUS_BADGES[status], count)
            for status, count in fleet.statuses.items()
            if status is not NodeStatus.RETIRED
        ],
        "faulty": faulty[:MAX_WORST],
        "faulty_count": len(faulty),
    }
