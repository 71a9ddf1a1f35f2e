"""The cluster that a call names."""

from django.core.exceptions import ValidationError
from rest_framework.exceptions import NotFound, PermissionDenied
from rest_framework.request import Request

from ingest.models import Cluster
from ingest.storable import storable
from webapp.accounts.access import may_upload_to
from webapp.accounts.permissions import principal_of


def cluster_named(name: str) -> Cluster:
    if not (cluster := Cluster.objects.filter(name=storable(name)).first()):
        raise NotFound(f"There is no cluster named {storable(name)}.")
    return cluster


def cluster_asked_for(name: str) -> Cluster:
    """The name may be left out while there is only one."""
    clusters = [cluster_named(name)] if name else list(Cluster.objects.all()[:2])
    if len(clusters) > 1:
        raise ValidationError("There are several clusters. Name one with `cluster`.")
    if not clusters:
        raise NotFound("There is no cluster yet. Import some files.")
    return clusters[0]


def check_writes_to(request: Request, name: str) -> None:
    if not may_upload_to(principal_of(request), name):
        raise PermissionDenied(f"This token writes to another cluster than {name}.")
