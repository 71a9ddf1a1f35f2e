"""The nodes that the fleet's history points to, and clearing a repeat offender."""

from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from attribution.masking import sanitize
from ingest.models import Node
from reliability.audit import Actor
from reliability.fleet.offenders import clear_offender
from reliability.fleet.suspects import suspects_of
from webapp.accounts.permissions import for_fleet_viewers, for_reviewers
from webapp.pages.filters import fleet_context
from webapp.pages.forms import ChangeForm, submit, text_field


class ClearOffenderForm(ChangeForm):
    title, button = "Clear this repeat offender", "Clear"
    advice = "The node leaves the exclusions, unless it has an unresolved fault. Its faults are counted again from now."
    reason = text_field("Reason", required=True, placeholder="What was repaired or checked?")

    def __init__(self, data: QueryDict | None, node: Node) -> None:
        super().__init__(data, "clear-offender")
        self.node, self.address = node, reverse("clear-node", args=[node.pk])
        self.redirect_to = reverse("node", args=[node.pk])

    def make_change(self, actor: Actor) -> str:
        clear_offender(actor, self.node, self.cleaned_data["reason"])
        return sanitize(f"Cleared {self.node}. It no longer counts as a repeat offender.")


@for_fleet_viewers
@require_safe
def suspect_list(request: HttpRequest) -> HttpResponse:
    fleet_page = fleet_context(request)
    suspects = fleet_page.cluster and suspects_of(fleet_page.cluster)
    return render(request, "fleet/suspects.html", {**fleet_page._asdict(), "suspects": suspects})


@for_reviewers
@require_POST
def clear_node(request: HttpRequest, pk: int) -> HttpResponse:
    return submit(request, ClearOffenderForm(request.POST, get_object_or_404(Node, pk=pk)))
