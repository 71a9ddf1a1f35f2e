"""The addresses of the records behind a figure."""

from datetime import tzinfo
from urllib.parse import urlencode

from django.urls import reverse

from attribution.masking import sanitize
from attribution.words import SubDomain
from ingest.models import Cluster
from reliability.figures.moments import at
from reliability.figures.scope import Scope
from reliability.metrics.intervals import Interval
from reliability.metrics.ledger import gpus_in

FROM_EVIDENCE = ("partition", "account", "user", "cause")


class Links:
    def __init__(self, cluster: Cluster, window: Interval, scope: Scope) -> None:
        self._zone, self._window, self._queue = cluster.zone, window, reverse("incidents")
        own = {name: getattr(scope, name) for name in ("partition", "account", "user", "size", "sub_domain")}
        self._own = {"cluster": cluster.name, **_masked(own)}

    def incidents(self, period: Interval | None = None, **more: object) -> str:
        """Those that began in the period."""
        given = self._parameters(period, more)
        if (size := given.pop("size", None)) is not None:
            gpus = gpus_in(int(str(size)))
            given |= {"min_gpus": gpus[0], "max_gpus": gpus[-1]}
        return f"{self._queue}?{urlencode(given)}"

    def failures(self, period: Interval | None = None, **more: object) -> str:
        return self.incidents(period, failures="true", **more)

    def going_on(self, period: Interval | None = None, **more: object) -> str:
        """Downtime and losses are counted when they happen, which may be long after their incident began."""
        return self.incidents(period, overlapping="true", **more)

    def losses(self, period: Interval, sub_domain: str) -> str:
        """A time limit or a preemption opens no incident, so the runs that it struck stand in."""
        if sub_domain == SubDomain.SCHEDULER:
            return f"{reverse('runs')}?{urlencode(self._parameters(period, {'sub_domain': ''}))}"
        return self.going_on(period, sub_domain=sub_domain)

    def page(self, route: str, **more: object) -> str:
        return f"{reverse(route)}?{urlencode(self._parameters(None, more))}"

    def _parameters(self, period: Interval | None, more: dict[str, object]) -> dict[str, object]:
        start, end = (moment_in(time, self._zone) for time in period or self._window)
        given = {**self._own, "from": start, "to": end, **_masked(more)}
        return {name: value for name, value in given.items() if value}


def _masked(values: dict[str, object]) -> dict[str, object]:
    texts = {name: "" if value is None else str(value) for name, value in values.items()}
    return {name: sanitize(text) if name in FROM_EVIDENCE else text for name, text in texts.items()}


def moment_in(time: float, zone: tzinfo) -> str:
    """A midnight as its day."""
    local = at(time).astimezone(zone)
    return local.isoformat() if (local.hour, local.minute, local.second) != (0, 0, 0) else local.date().isoformat()
