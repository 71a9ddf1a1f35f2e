"""Which jobs the figures are about."""

from django.db.models import Q
from msgspec import Struct

from reliability.metrics.ledger import Entry, gpus_in

_NAMES = ("partition", "account", "user")


class Owners(Struct, frozen=True):
    """The jobs of any of these accounts or users."""

    accounts: tuple[str, ...]
    users: tuple[str, ...]


class Scope(Struct, frozen=True):
    partition: str = ""
    account: str = ""
    user: str = ""
    size: int | None = None  # see `size_class`
    sub_domain: str = ""  # only failures and losses of this one count
    owners: Owners | None = None

    @property
    def by_name(self) -> bool:
        return bool(self.partition or self.account or self.user or self.owners)

    @property
    def is_whole_fleet(self) -> bool:
        """Nodes belong to no team, so outages count only then."""
        return not self.by_name and self.size is None

    def of_slices(self) -> Q:
        """For rows that have `size`."""
        return self._named() & (Q() if self.size is None else Q(size=self.size))

    def of_jobs(self) -> Q:
        """For rows that have `gpus`."""
        if self.size is None:
            return self._named()
        gpus = gpus_in(self.size)
        sized = Q(gpus__range=(gpus[0], gpus[-1]))
        return self._named() & (sized if self.size else sized | Q(gpus=None))

    def of_sub_domain(self) -> Q:
        return Q(sub_domain=self.sub_domain) if self.sub_domain else Q()

    def holds(self, entry: Entry) -> bool:
        owned = not self.owners or entry.account in self.owners.accounts or entry.user in self.owners.users
        named = all(getattr(self, name) in ("", getattr(entry, name)) for name in _NAMES)
        return owned and named and self.size in (None, entry.size)

    def _named(self) -> Q:
        named = Q(**{name: value for name in _NAMES if (value := getattr(self, name))})
        if not self.owners:
            return named
        return named & (Q(account__in=self.owners.accounts) | Q(user__in=self.owners.users))


EVERYTHING = Scope()
