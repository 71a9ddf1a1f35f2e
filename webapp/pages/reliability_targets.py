"""Settings: each cluster's targets for goodput, MTBF and MTTR."""

from django import forms
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from ingest.models import Cluster
from reliability.figures.targets import set_targets, targets_of
from reliability.figures.types import Targets
from reliability.models.reports import validate_goodput, validate_hours
from webapp.accounts.permissions import for_admins, principal_of
from webapp.pages.forms import announce, errors_as_messages

DIGITS = 9  # rounding hides the error that dividing by 100 leaves


class TargetsForm(forms.Form):
    goodput = forms.FloatField(
        label="Goodput, at least (%)",
        required=False,
        validators=[lambda percentage: validate_goodput(percentage / 100)],
        help_text="The share of GPU time spent on training that was kept.",
    )
    mtbf_gpu_hours = forms.FloatField(
        label="MTBF, at least (GPU-hours)",
        required=False,
        validators=[validate_hours],
        help_text="Mean time between failures. One failure a day on 1,000 GPUs is 24,000.",
    )
    mttr_hours = forms.FloatField(
        label="MTTR, at most (hours)",
        required=False,
        validators=[validate_hours],
        help_text="Mean time to repair a faulty node.",
    )

    def __init__(self, cluster: Cluster, data: QueryDict | None = None) -> None:
        self.cluster, now = cluster, targets_of(cluster)
        values = (now.goodput and round(now.goodput * 100, DIGITS), now.mtbf_gpu_hours, now.mttr_hours)
        initial = {name: value and f"{value:.15g}" for name, value in zip(self.base_fields, values, strict=True)}
        super().__init__(data, auto_id=f"targets-{cluster.pk}-%s", initial=initial)

    def targets(self) -> Targets:
        given = self.cleaned_data
        return Targets(**given | {"goodput": given["goodput"] and round(given["goodput"] / 100, DIGITS + 2)})


@for_admins
@require_safe
def targets_page(request: HttpRequest) -> HttpResponse:
    return _show(request)


@for_admins
@require_POST
def change_targets(request: HttpRequest, pk: int) -> HttpResponse:
    form = TargetsForm(get_object_or_404(Cluster, pk=pk), request.POST)
    if not form.is_valid():
        return _show(request, form)
    with errors_as_messages(request):
        changed = set_targets(principal_of(request), form.cluster, form.targets())
        announce(request, f"Saved the reliability targets of {form.cluster}.", changed=changed)
    return redirect("settings-reliability")


def _show(request: HttpRequest, refused: TargetsForm | None = None) -> HttpResponse:
    shown = [refused if refused and refused.cluster == one else TargetsForm(one) for one in Cluster.objects.all()]
    return render(request, "settings/reliability.html", {"forms": shown}, status=400 if refused else 200)
