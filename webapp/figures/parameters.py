"""The figures' query parameters: reading them from a request, and writing the links to the records behind a figure."""

from datetime import tzinfo
from functools import cache
from typing import Any
from urllib.parse import quote_plus

from django import forms
from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.urls import reverse

from attribution.enums import SubDomain
from attribution.masking import sanitize
from ingest.models import Cluster
from reliability.figures.query import GROUPINGS, FiguresQuery
from reliability.figures.scope import FiguresScope, JobOwners, window_between
from reliability.metrics.intervals import DAY, Grain, Interval, utc_datetime
from reliability.metrics.ledger import gpus_in, size_class
from reliability.models import Run
from reliability.runs.queries import RunDetail, detail_of, run_of_attempt
from webapp.accounts.models import Principal

MAX_PERIODS = 800

MASKED_PARAMETERS = ("partition", "account", "user", "cause")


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
    size = forms.IntegerField(required=False, min_value=0, max_value=10**7)
    sub_domain = _one_of(*(member.value for member in SubDomain if member is not SubDomain.NONE))
    every = _one_of(*(grain.value for grain in Grain))
    by = _one_of(*GROUPINGS)

    def __init__(self, query: QueryDict) -> None:
        super().__init__(query)
        self.fields["from"] = forms.CharField(required=False)


def owners_for(principal: Principal) -> JobOwners | None:
    return JobOwners(tuple(principal.slurm_accounts), tuple(principal.slurm_users)) if principal.is_limited else None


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
        self.grain = Grain(given["every"]) if given["every"] else None
        self.by: str = given["by"]
        size = None if given["size"] is None else size_class(given["size"])
        names = given["partition"], given["account"], given["user"]
        self.scope = FiguresScope(*names, size, given["sub_domain"], owners_for(principal))

    def window(self, cluster: Cluster, default: Interval | None = None) -> Interval:
        given = self.start or self.end
        return default if default and not given else window_between(self.start, self.end, cluster.zone)

    def metrics_query(self, cluster: Cluster, default: Interval | None = None) -> FiguresQuery:
        window = self.window(cluster, default)
        if self.grain and window.seconds > MAX_PERIODS * DAY * (1 if self.grain is Grain.DAY else 7):
            raise ValidationError(f"A trend has at most {MAX_PERIODS} points. Shorten the window, or go by week.")
        return FiguresQuery(cluster, window, self.scope)


def visible_run(attempt_id: int, principal: Principal) -> tuple[Run, RunDetail] | None:
    scope = FiguresScope(owners=owners_for(principal))
    run = run_of_attempt(attempt_id, scope)
    detail = run and detail_of(run, scope)
    return (run, detail) if run and detail else None


class FigureLinks:
    def __init__(self, cluster: Cluster, window: Interval, scope: FiguresScope) -> None:
        self._zone, self._window = cluster.zone, window
        # A page has hundreds of these links, which repeat a few routes and values.
        self._path, self._quoted = cache(reverse), cache(quote_plus)
        scope_values = {name: getattr(scope, name) for name in ("partition", "account", "user", "size", "sub_domain")}
        self._scope_parameters = {"cluster": cluster.name, **_masked(scope_values)}

    def incidents(self, period: Interval | None = None, **more: object) -> str:
        """The link to the incidents that began in the period."""
        given = self._parameters(period, more)
        if (size := given.pop("size", None)) is not None:
            gpus = gpus_in(int(str(size)))
            given |= {"min_gpus": gpus[0], "max_gpus": gpus[-1]}
        return self._link("incidents", given)

    def failures(self, period: Interval | None = None, **more: object) -> str:
        return self.incidents(period, failures="true", **more)

    def overlapping(self, period: Interval | None = None, **more: object) -> str:
        """The link to the incidents that overlap the period, since a loss may come long after its incident began."""
        return self.incidents(period, overlapping="true", **more)

    def losses(self, period: Interval, sub_domain: str) -> str:
        """The link to a sub-domain's losses. A time limit or preemption opens no incident, so those link to runs."""
        if sub_domain == SubDomain.SCHEDULER:
            return self._link("runs", self._parameters(period, {"sub_domain": ""}))
        return self.overlapping(period, sub_domain=sub_domain)

    def page(self, route: str, **more: object) -> str:
        return self._link(route, self._parameters(None, more))

    def _link(self, route: str, parameters: dict[str, object]) -> str:
        query = "&".join(f"{name}={self._quoted(str(value))}" for name, value in parameters.items())
        return f"{self._path(route)}?{query}"

    def _parameters(self, period: Interval | None, more: dict[str, object]) -> dict[str, object]:
        start, end = (time_parameter(time, self._zone) for time in period or self._window)
        given = {**self._scope_parameters, "from": start, "to": end, **_masked(more)}
        return {name: value for name, value in given.items() if value}


def _masked(values: dict[str, object]) -> dict[str, object]:
    texts = {name: "" if value is None else str(value) for name, value in values.items()}
    return {name: sanitize(text) if name in MASKED_PARAMETERS else text for name, text in texts.items()}


def time_parameter(time: float, zone: tzinfo) -> str:
    """A time as a URL parameter. A local midnight is written as a date."""
    local = utc_datetime(time).astimezone(zone)
    return local.isoformat() if (local.hour, local.minute, local.second) != (0, 0, 0) else local.date().isoformat()
