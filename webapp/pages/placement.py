"""The page that says where a job should run."""

import shlex
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from attribution.hostlist import fold_hosts
from reliability.placement.advice import MAX_NODES, place
from reliability.review.validation import ConflictError
from webapp.accounts.permissions import for_fleet_viewers
from webapp.pages.filters import CheckboxField, fleet_context


class PlacementForm(forms.Form):
    nodes = forms.IntegerField(label="Number of nodes", min_value=1, max_value=MAX_NODES)
    among = forms.CharField(
        label="Choose only from these nodes", required=False, widget=forms.TextInput({"placeholder": "gpu-[001-072]"})
    )
    wait = CheckboxField("The job can wait for busy nodes")


@for_fleet_viewers
@require_safe
def placement_page(request: HttpRequest) -> HttpResponse:
    fleet_page, form = fleet_context(request), PlacementForm(request.GET if "nodes" in request.GET else None)
    context: dict[str, Any] = {**fleet_page._asdict(), "form": form}
    if fleet_page.cluster and form.is_valid():
        asked = form.cleaned_data
        try:
            placement = place(fleet_page.cluster, asked["nodes"], among=asked["among"], wait=bool(asked["wait"]))
        except ConflictError as error:
            context["refusal"] = error.message
        except ValidationError as error:
            form.add_error(None, error)
        else:
            context |= {
                "placement": placement,
                "groups": [(group, fold_hosts(group.nodes), fold_hosts(group.spares)) for group in placement.groups],
                "exact": shlex.join(placement.sbatch),
                "flexible": shlex.join(placement.sbatch_any),
            }
    return render(request, "nodes/placement.html", context)
