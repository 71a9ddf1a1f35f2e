"""The figures' query parameters: reading them from a request, and writing the links to the records behind a figure."""

from copy import copy
from datetime import tzinfo
from functools import cache, lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote_plus

from django import forms
from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.urls import reverse

from attribution.enums import SubDomain
from attribution.masking import sanitize
from attribution.titles import sub_domain_name, with_noun
from ingest.models import Cluster
from reliability.figures.query import GROUPINGS, FiguresQuery, groupings_for
from reliability.figures.scope import NO_NAME, FiguresScope, JobOwners, window_between
from reliability.metrics.intervals import DAY, Grain, Interval, utc_datetime
from reliability.metrics.ledger import size_class
from reliability.models import Run
from reliability.review.validation import UnknownValueError
from reliability.runs.queries import RunDetail, detail_of, run_of_attempt
from webapp.accounts.models import Principal
from webapp.figures.numbers import size_name

MAX_PERIODS = 800

SCOPE_PARAMETERS = ("partition", "account", "user", "size", "rack", "block", "sub_domain")


def _one_of(*values: str) -> forms.ChoiceField:
    message = f"It is one of {', '.join(values)}."
    return forms.ChoiceField(
        choices=[(value, value) for value in values], required=False, error_messages={"invalid_choice": message}
    )


class _FigureForm(forms.Form):
    cluster = forms.CharField(required=False)
    to = forms.CharField(required=False)
    partition = forms.CharField(required=False)
    account = forms.CharField(required=False)
    user = forms.CharField(required=False)
    rack = forms.CharField(required=False)
    block = forms.CharField(required=False)
    size = forms.IntegerField(required=False, min_value=0, max_value=10**7)
    sub_domain = _one_of(*(member.value for member in SubDomain))
    every = _one_of(*(grain.value for grain in Grain))
    by = _one_of(*GROUPINGS)
    compare = _one_of("previous")

    def __init__(self, query: QueryDict) -> None:
        super().__init__(query)
        self.fields["from"] = forms.CharField(required=False)


def owners_for(principal: Principal) -> JobOwners | None:
    if not principal.is_limited:
        return None
    by_cluster = tuple((cluster.pk, accounts) for cluster, accounts in principal.associations.items())
    return JobOwners(tuple(principal.slurm_accounts), tuple(principal.slurm_users), by_cluster)


class FigureParameters:
    """A request's parameters for the figures. A bad parameter raises a ValidationError that names it."""

    def __init__(self, query: QueryDict, principal: Principal) -> None:
        form = _FigureForm(query)
        if not form.is_valid():
            raise ValidationError([f"`{name}`: {' '.join(map(str, errors))}" for name, errors in form.errors.items()])
        given: dict[str, Any] = form.cleaned_data
        self.cluster_name: str = given["cluster"]
        self.start: str = given["from"]
        self.end: str = given["to"]
        # Somebody who looks for a run by name need not know when it ran.
        self.searches_all_time = bool(query.get("q", "").strip()) and not (self.start or self.end)
        self.grain = Grain(given["every"]) if given["every"] else None
        self.by: str = given["by"]
        self.compare = bool(given["compare"])
        size = None if given["size"] is None else size_class(given["size"])
        names = given["partition"], given["account"], given["user"]
        self.scope = FiguresScope(
            *names, size, given["sub_domain"], owners_for(principal), given["rack"], given["block"]
        )
        if self.scope.has_place and not self.scope.covers_nodes:
            raise ValidationError(
                "The figures of a rack or block are about its nodes, which serve all jobs. So they cannot be narrowed "
                "to an account, user, partition or job size, or shown to a viewer who is limited to some jobs."
            )

    def checked_by(self) -> str:
        if self.by not in ("", *(allowed := groupings_for(self.scope))):
            raise ValidationError(f"`by`: These figures can be split only by {' or '.join(allowed)}.")
        return self.by

    def fitting_by(self) -> str:
        """For a page, whose filters may have changed since the split was chosen."""
        return self.by if self.by in (allowed := groupings_for(self.scope)) else allowed[0]

    def window(self, cluster: Cluster, default: Interval | None = None) -> Interval:
        given = self.start or self.end
        return default if default and not given else window_between(self.start, self.end, cluster.zone)

    def metrics_query(self, cluster: Cluster, default: Interval | None = None) -> FiguresQuery:
        window = self.window(cluster, default)
        if self.grain and window.seconds > MAX_PERIODS * DAY * (1 if self.grain is Grain.DAY else 7):
            raise ValidationError(f"A trend has at most {MAX_PERIODS} points. Shorten the window, or go by week.")
        if (query := FiguresQuery(cluster, window, self.scope)).is_nowhere:
            name = "rack" if self.scope.rack else "block"
            raise UnknownValueError(name, f"No node of {cluster} is in that {name}. The fleet map shows their names.")
        return query


def visible_run(attempt_id: int, principal: Principal) -> tuple[Run, RunDetail] | None:
    scope = FiguresScope(owners=owners_for(principal))
    run = run_of_attempt(attempt_id, scope)
    detail = run and detail_of(run)
    return (run, detail) if run and detail else None


class RowsBehind(NamedTuple):
    """Which list holds a figure's rows, and which of that list's totals the figure is."""

    list_name: str
    total: str = ""
    kind: str = ""


class FigureLinks:
    """A page has a thousand of these links, which repeat a few routes, periods and filters."""

    def __init__(self, cluster: Cluster, window: Interval, scope: FiguresScope) -> None:
        self._window, self._path = window, cache(reverse)
        self._period = cache(lambda period: _query(_ends(period, cluster.zone)))
        self._filters = {"cluster": cluster.name} | {name: getattr(scope, name) for name in SCOPE_PARAMETERS}
        self._query = _query(self._filters)

    def narrowed(self, **filters: object) -> "FigureLinks":
        links = copy(self)
        links._filters = self._filters | filters
        links._query = _query(links._filters)
        return links

    def only(self, **names: str) -> "FigureLinks":
        """Narrowed to stored names. An empty one selects what has no such name."""
        return self.narrowed(**{field: name or NO_NAME for field, name in names.items()})

    def rows(self, behind: RowsBehind, period: Interval | None = None) -> str:
        """The link to a figure's rows. Its fragment marks the total that is the figure."""
        name, total, kind = behind
        return f"{self.page(f'reliability-{name}', period)}{kind and f'&kind={kind}'}{total and f'#{total}'}"

    def page(self, route: str, period: Interval | None = None) -> str:
        return f"{self._path(route)}?{self._query}&{self._period(period or self._window)}"


def scope_words(scope: FiguresScope) -> dict[str, str]:
    """Each of the scope's filters as a phrase, by its parameter. The caller masks them."""
    words = {
        name: f"no {name}" if value == NO_NAME else with_noun(name, value)
        for name in ("partition", "account", "user", "rack", "block")
        if (value := getattr(scope, name))
    }
    if scope.size is not None:
        words["size"] = f"jobs of {size_name(scope.size)}" if scope.size else "jobs without GPUs"
    return words | ({"sub_domain": f"sub-domain {sub_domain_name(scope.sub_domain)}"} if scope.sub_domain else {})


def _query(parameters: dict[str, Any]) -> str:
    return "&".join(f"{name}={_quoted(name, value)}" for name, value in parameters.items() if value not in ("", None))


@lru_cache(maxsize=1024)
def _quoted(name: str, value: object) -> str:
    """A name that holds a secret is masked in a link too. The cluster's is never masked, so that the link opens."""
    return quote_plus(str(value) if name in ("cluster", "from", "to") else sanitize(str(value)))


def _ends(period: Interval, zone: tzinfo) -> dict[str, str]:
    return {"from": time_parameter(period.start, zone), "to": time_parameter(period.end, zone)}


def time_parameter(time: float, zone: tzinfo) -> str:
    """A time as a URL parameter. A local midnight is written as a date."""
    local = utc_datetime(time).astimezone(zone)
    return local.isoformat() if (local.hour, local.minute, local.second) != (0, 0, 0) else local.date().isoformat()
