"""The period of the pages on nodes: whole days in the cluster's zone, given by `days`, `from` and `to`."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from django import forms
from django.http import HttpRequest, QueryDict
from django.utils import timezone

from ingest.models import Cluster
from reliability.nodes.history import EARLIEST, LATEST
from reliability.nodes.status import Window
from webapp.figures.numbers import days_name
from webapp.figures.windows import DEFAULT_DAYS, PRESETS, last_day_shown
from webapp.pages.filters import LocalTimeField

PARAMETERS = ("days", "from", "to")
MAX_DAYS = (LATEST - EARLIEST).days
DAY = timedelta(1)


@dataclass(frozen=True)
class Period:
    first: date
    after: date  # the first day that is not in it
    zone: tzinfo
    form: forms.Form  # with the errors in the address, whose parameters then count as left out
    presets = PRESETS

    @property
    def last(self) -> date:
        return self.after - DAY

    @property
    def days(self) -> int:
        return (self.after - self.first).days

    @property
    def window(self) -> Window:
        return Window(*(datetime.combine(day, time(), self.zone) for day in (self.first, self.after)))

    @property
    def query(self) -> str:
        """For a link to the rows behind a count."""
        return f"from={self.first}&to={self.after}"

    @property
    def is_chosen(self) -> bool:
        return any(self.form.data.get(name) for name in PARAMETERS)

    @property
    def next_end(self) -> date | None:
        """The `to` of the following period. None if that has not begun."""
        return self.after + timedelta(self.days) if self.window.end <= timezone.now() else None

    @property
    def other_parameters(self) -> list[tuple[str, str]]:
        return [(name, value) for name, value in self.form.data.items() if name not in (*PARAMETERS, "page")]

    def __str__(self) -> str:
        return days_name(self.first, self.last)


def period_of(query: QueryDict, zone: tzinfo, last_day: date | None = None) -> Period:
    """Without `to`, the period ends with `last_day`, or today."""
    form = forms.Form(query)
    form.fields["days"] = forms.IntegerField(label="Days", required=False, min_value=1, max_value=MAX_DAYS)
    form.fields |= {"from": LocalTimeField("From", zone), "to": LocalTimeField("Up to", zone)}
    form.full_clean()
    days, start, end = map(form.cleaned_data.get, PARAMETERS)
    today = timezone.localdate(timezone=zone)
    last = _in_range(end - timedelta.resolution) if end else today if start else last_day or today
    if start and _in_range(start) > last:
        form.add_error("from", "The period must begin before it ends.")
    elif start:
        return Period(_in_range(start), last + DAY, zone, form)
    return Period(last + DAY - timedelta(days or DEFAULT_DAYS), last + DAY, zone, form)


def fleet_period(request: HttpRequest, cluster: Cluster | None) -> Period:
    """By default it ends on the same day as the overview's."""
    return period_of(request.GET, cluster.zone, last_day_shown(cluster)) if cluster else period_of(request.GET, UTC)


def _in_range(moment: datetime) -> date:
    return min(max(moment.date(), EARLIEST.date()), LATEST.date())
