"""The set-up page, which takes an admin from an empty instance to a live cluster."""

from django import forms
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST

from ingest.models import Cluster
from webapp.accounts.links import site_address
from webapp.accounts.permissions import for_admins, principal_of
from webapp.setup.commands import address_warnings, commands_for, has_packages, make_collectors_token
from webapp.setup.progress import progress_of


class NameForm(forms.ModelForm[Cluster]):
    class Meta:
        model = Cluster
        fields = ["name"]
        labels = {"name": "The cluster's name"}
        help_texts = {"name": "You can change it later. The time zone is taken from the login node."}


@for_admins
@require_http_methods(["GET", "HEAD", "POST"])
def setup_page(request: HttpRequest) -> HttpResponse:
    form = NameForm(request.POST or None)
    if form.is_valid():
        return redirect(f"{reverse('settings-setup')}?cluster={form.save().name}")
    clusters = list(Cluster.objects.filter(simulated=False).order_by("-pk"))
    named = (cluster for cluster in clusters if cluster.is_named(request.GET.get("cluster")))
    cluster = None if form.is_bound or "another" in request.GET else next(named, clusters[0] if clusters else None)
    if cluster is None:
        return render(request, "setup/name.html", {"form": form, "clusters": clusters})
    return _steps(request, cluster)


@for_admins
@never_cache
@require_POST
def make_token(request: HttpRequest, pk: int) -> HttpResponse:
    cluster = get_object_or_404(Cluster, pk=pk, simulated=False)
    token, secret = make_collectors_token(principal_of(request), cluster)
    return _steps(request, cluster, token.name, secret)


def _steps(request: HttpRequest, cluster: Cluster, token_name: str = "", secret: str = "") -> HttpResponse:
    server = site_address(request).rstrip("/")
    context = {
        "cluster": cluster,
        "clusters": Cluster.objects.filter(simulated=False),
        "token_name": token_name,
        "commands": commands_for(cluster, server, secret),
        "checkout": None if has_packages() else settings.ASSETS,
        "warnings": address_warnings(server),
        "progress": progress_of(cluster),
    }
    return render(request, "setup/steps.html", context, status=201 if secret else 200)
