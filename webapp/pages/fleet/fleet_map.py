"""The fleet map."""

from itertools import accumulate

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from reliability.fleet.layout import Grouping, fleet_map
from reliability.fleet.roster import NodeStatus, machines, roster
from webapp.pages.fleet.frame import STATUSES, Choice, frame_of
from webapp.pages.guards import for_fleet_viewers

# A larger fleet gets a square for each block, and only its worst blocks are drawn node by node.
MOST_DRAWN = 1200
MOST_TO_ACT_ON = 12
AILING = {NodeStatus.FAULT, NodeStatus.SUSPECT}
GRAVITY = list(NodeStatus)


@for_fleet_viewers
@require_safe
def map_page(request: HttpRequest) -> HttpResponse:
    frame = frame_of(request)
    nodes = roster(machines().filter(cluster=frame.cluster), with_failures=False) if frame.cluster else []
    fleet = fleet_map(nodes, next((by for by in Grouping if by == request.GET.get("by")), None))
    drawn, is_large = fleet.groups, len(nodes) > MOST_DRAWN
    if is_large:
        broken = [group for group in fleet.groups if not group.whole]
        broken.sort(key=lambda group: (GRAVITY.index(group.gravest), group.usable - len(group.nodes)))
        sizes = accumulate(len(group.nodes) for group in broken)
        drawn = [group for group, size in zip(broken, sizes, strict=True) if size <= MOST_DRAWN]
    ailing = [node for node in nodes if node.status in AILING]
    ailing.sort(key=lambda node: (node.status is NodeStatus.SUSPECT, node.since or 0), reverse=True)
    context = {
        **frame._asdict(),
        "fleet": fleet,
        "serving": len(nodes) - fleet.statuses[NodeStatus.RETIRED],
        "usable": sum(group.usable for group in fleet.groups),
        "has_both": any(node.block for node in nodes) and any(node.rack for node in nodes),
        "is_large": is_large,
        "drawn": drawn,
        "broken": sum(not group.whole for group in fleet.groups),
        "legend": [Choice(s, STATUSES[s], count) for s, count in fleet.statuses.items() if s is not NodeStatus.RETIRED],
        "ailing": ailing[:MOST_TO_ACT_ON],
        "more_ailing": len(ailing[MOST_TO_ACT_ON:]),
    }
    return render(request, "nodes/map.html", context)
