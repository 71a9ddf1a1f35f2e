"""One node."""

from datetime import datetime, timedelta

from django import forms
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils import timezone
from django.views.decorators.http import require_safe

from attribution.topology import ComponentKind, is_named_by_fabric
from ingest.models import Node
from ingest.rules import rules_for_showing
from reliability.fleet.gpus import gpus_of
from reliability.fleet.history import EARLIEST, LATEST, NodePart, history_of, usual_end
from reliability.fleet.roster import roster
from reliability.models import Incident, Outage
from webapp.charts.node_history import history_chart
from webapp.pages.filters import MomentField
from webapp.pages.fleet.outage_forms import AddForm
from webapp.pages.guards import for_fleet_viewers

PERIODS = {"2": "2 days", "7": "Week", "35": "5 weeks", "365": "Year"}
USUAL = "35"
MOST_ROWS = 100


def _end(request: HttpRequest, node: Node) -> datetime | None:
    field: forms.Field = MomentField("To", node.cluster.zone)
    try:
        end: datetime | None = field.clean(request.GET.get("to"))
    except ValidationError:
        return None
    return end and min(max(end, EARLIEST), LATEST)


@for_fleet_viewers
@require_safe
def node_page(request: HttpRequest, pk: int) -> HttpResponse:
    node = get_object_or_404(Node.objects.select_related("cluster"), pk=pk)
    now, zone, (standing,) = timezone.now(), node.cluster.zone, roster(Node.objects.filter(pk=pk))
    days = asked if (asked := request.GET.get("days", "")) in PERIODS else USUAL
    length, end = timedelta(days=int(days)), _end(request, node) or usual_end(node)
    history = history_of(node, end - length, end, rules_for_showing())
    notes = list(node.notes.filter(created_at__range=(history.start, history.end)).order_by("-pk")[:MOST_ROWS])
    components = list(node.components.order_by("-pk").values_list("kind", "name"))
    own = [each for each in history.incidents if each.part is not NodePart.IN_JOB]
    context = {
        "node": node,
        "zone": zone,
        "now": now,
        "standing": standing,
        "incident": Incident.objects.filter(pk=standing.incident).first() if standing.incident else None,
        "coming": Outage.objects.filter(node=node, start__gt=now).order_by("start").first(),
        "history": history,
        "chart": history_chart(node.name, history, notes, zone),
        "periods": PERIODS,
        "days": days,
        "earlier": f"{history.start.astimezone(zone):%Y-%m-%dT%H:%M}",
        "later": f"{(end + length).astimezone(zone):%Y-%m-%dT%H:%M}" if end + timedelta(minutes=1) < now else "",
        "own": own[:MOST_ROWS],
        "bystander": [each for each in history.incidents if each.part is NodePart.IN_JOB][:MOST_ROWS],
        "at_fault": sum(each.part is NodePart.AT_FAULT for each in own),
        "jobs_failed": sum(job.part is NodePart.AT_FAULT for job in history.jobs),
        "in_job": len(history.incidents) - len(own),
        "fault_outages": sum(outage.kind == Outage.Kind.FAULT for outage in history.outages),
        "outages": history.outages[:MOST_ROWS],
        "events": history.events[:MOST_ROWS],
        "gpus": gpus_of(node),
        "spells": list(node.spells.order_by("start")),
        "switches": [name for kind, name in components if kind == ComponentKind.SWITCH],
        "fabric": next((name.split(".") for _, name in components if is_named_by_fabric(name)), None),
        "add_form": AddForm(None, node.cluster, node.name),
    }
    return render(request, "nodes/detail.html", context)
