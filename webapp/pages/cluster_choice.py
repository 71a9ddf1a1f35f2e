"""Which cluster a page shows when its address names none, and remembering the one that a person chose."""

from collections.abc import Sequence

from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponseBase

from ingest.models import Cluster
from webapp.accounts.sessions import Handler

# A cookie and not the session, so that reading a page never writes to the database.
COOKIE, COOKIE_SECONDS = "firstfault_cluster", 365 * 86400
MAX_NAME_LENGTH = 100


def chosen_cluster(request: HttpRequest, clusters: Sequence[Cluster]) -> Cluster | None:
    """The one in the address, else the last one chosen, else a real one. An empty one is shown only when asked for."""
    if name := request.GET.get("cluster"):
        if not (named := [cluster for cluster in clusters if cluster.is_named(name)]):
            raise Http404
        return named[0]
    ranked = sorted(clusters, key=lambda cluster: (not cluster.is_named(_last_choice(request)), cluster.simulated))
    if len(ranked) < 2:
        return next(iter(ranked), None)
    return next((cluster for cluster in ranked if cluster.nodes.exists() or cluster.jobs.exists()), ranked[0])


def remembered_cluster(request: HttpRequest) -> Cluster | None:
    """For the lists that can show all clusters at once. None unless the person has chosen one among several."""
    if not (name := _last_choice(request)) or len(clusters := list(Cluster.objects.all())) < 2:
        return None
    return next((cluster for cluster in clusters if cluster.is_named(name)), None)


def remember_cluster(get_response: Handler) -> Handler:
    """Opening any page with `cluster` in its address is a choice. An empty value chooses all clusters."""

    def respond(request: HttpRequest) -> HttpResponseBase:
        response, name = get_response(request), _last_choice(request)
        # A page that refreshes itself in another tab chooses nothing.
        is_page = response.get("Content-Type", "").startswith("text/html") and "HX-Request" not in request.headers
        if is_page and response.status_code == 200 and name != request.COOKIES.get(COOKIE, ""):
            secure = settings.SESSION_COOKIE_SECURE
            response.set_cookie(COOKIE, name, COOKIE_SECONDS, secure=secure, httponly=True, samesite="Lax")
        return response

    return respond


def _last_choice(request: HttpRequest) -> str:
    name = request.GET.get("cluster", request.COOKIES.get(COOKIE, ""))
    return name if name.isascii() and name.isprintable() and len(name) <= MAX_NAME_LENGTH else ""
