"""Which jobs or nodes, and which window of time, the figures cover."""

from datetime import date, datetime, timedelta, tzinfo

from django.core.exceptions import ValidationError
from django.db.models import Q
from msgspec import Struct
from msgspec.structs import replace

from reliability.metrics.intervals import DAY, Interval, midnight
from reliability.metrics.ledger import AttemptUsage, gpus_in

_NAME_FILTERS = ("partition", "account", "user")
NO_NAME = "(none)"  # as a filter, it selects what has no account, rack and so on

YEARS = range(1970, 2200)
MAX_WINDOW_YEARS = 100


class JobOwners(Struct, frozen=True, omit_defaults=True):
    """The jobs of any of these accounts or users."""

    accounts: tuple[str, ...]
    users: tuple[str, ...]
    # A cluster's id, and accounts that count only there. Filters leave them out until `FiguresScope.on` is called.
    cluster_accounts: tuple[tuple[int, tuple[str, ...]], ...] = ()


class FiguresScope(Struct, frozen=True):
    """What the figures are narrowed to."""

    partition: str = ""
    account: str = ""
    user: str = ""
    size: int | None = None  # see `size_class`
    sub_domain: str = ""  # only this sub-domain's failures and losses count
    owners: JobOwners | None = None
    # With one of these, the figures are of the nodes there, and of what their faults cost jobs.
    rack: str = ""
    block: str = ""

    @property
    def has_name_filter(self) -> bool:
        return bool(self.partition or self.account or self.user or self.owners)

    @property
    def has_place(self) -> bool:
        return bool(self.rack or self.block)

    @property
    def covers_nodes(self) -> bool:
        """Outages count only when no jobs are singled out, because nodes belong to no team."""
        return not self.has_name_filter and self.size is None

    def on(self, cluster_id: int) -> "FiguresScope":
        """The scope for the rows of one cluster."""
        if not self.owners:
            return self
        accounts = (*self.owners.accounts, *dict(self.owners.cluster_accounts).get(cluster_id, ()))
        return replace(self, owners=JobOwners(accounts, self.owners.users))

    def rollup_filter(self) -> Q:
        """The filter for rollups and other rows that have a `size` column."""
        return self._name_filter() & (Q() if self.size is None else Q(size=self.size))

    def job_filter(self) -> Q:
        """The filter for verdicts and other rows that have a `gpus` column."""
        if self.size is None:
            return self._name_filter()
        gpus = gpus_in(self.size)
        sized = Q(gpus__range=(gpus[0], gpus[-1]))
        return self._name_filter() & (sized if self.size else sized | Q(gpus=None))

    def sub_domain_filter(self) -> Q:
        return Q(sub_domain=self.sub_domain) if self.sub_domain else Q()

    def holds(self, entry: AttemptUsage) -> bool:
        owned = not self.owners or entry.account in self.owners.accounts or entry.user in self.owners.users
        named = all(getattr(entry, name) == value for name, value in self._names().items())
        return owned and named and self.size in (None, entry.size)

    def _names(self) -> dict[str, str]:
        return {name: stored_name(value) for name in _NAME_FILTERS if (value := getattr(self, name))}

    def _name_filter(self) -> Q:
        named = Q(**self._names())
        if not self.owners:
            return named
        return named & (Q(account__in=self.owners.accounts) | Q(user__in=self.owners.users))


WHOLE_CLUSTER = FiguresScope()


def stored_name(asked: str) -> str:
    return "" if asked == NO_NAME else asked


def last_days(count: int, zone: tzinfo, until: date | None = None) -> Interval:
    """A window of `count` whole days that ends with `until`, or with today."""
    after = (until or datetime.now(zone).date()) + timedelta(1)
    return Interval(midnight(after - timedelta(count), zone), midnight(after, zone))


def window_between(start: str, end: str, zone: tzinfo) -> Interval:
    """Parse a window. With no end it runs to the end of today, and with no start it lasts a week."""
    last = _parse_time("to", end, zone) if end else datetime.fromtimestamp(last_days(1, zone).end, zone)
    first = _parse_time("from", start, zone) if start else last - timedelta(7)
    window = Interval(first.timestamp(), last.timestamp())
    if not window.seconds:
        raise ValidationError(
            f"`from` ({first.isoformat()}) is not before `to` ({last.isoformat()}). "
            "A window includes its start but not its end, so one day ends on the next."
        )
    if window.seconds > MAX_WINDOW_YEARS * 366 * DAY:
        raise ValidationError(f"The window is longer than {MAX_WINDOW_YEARS} years. Give a later `from`.")
    return window


def _parse_time(name: str, text: str, zone: tzinfo) -> datetime:
    text = text.strip().upper()
    # In a URL, a plus sign that was not escaped arrives as a space.
    day, time, offset = text.rpartition(" ")
    for spelling in (text, f"{day}+{offset}" if time else text):
        try:
            moment = datetime.fromisoformat(spelling)
        except ValueError:
            continue
        if moment.year in YEARS:
            return moment if moment.tzinfo else moment.replace(tzinfo=zone)
    raise ValidationError(
        f"`{name}` is not a time between {YEARS[0]} and {YEARS[-1]}: {text[:40]!r}. "
        "Write 2026-03-02 or 2026-03-02T14:00, in the cluster's time zone, or add Z or an offset."
    )
