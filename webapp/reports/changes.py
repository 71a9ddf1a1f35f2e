"""How a published report differs from what the facts now give."""

from collections.abc import Iterator

from reliability.figures.reckoning import Reckoning
from reliability.figures.types import Figures
from reliability.models import Report
from reliability.reports.content import ReportContent
from webapp.figures.headlines import headlines_of
from webapp.pages.labels import cause_name, sub_domain_name


def changes_since(report: Report, content: ReportContent) -> list[str]:
    """Only what a reader would see. An incident's cost is left out, since it grows for as long as a repair is open."""
    if not report.published_at:
        return []
    return list(_changes(content.figures, Reckoning(report.cluster, report.window).figures()))


def _changes(then: Figures, now: Figures) -> Iterator[str]:
    counts = {"Failures": (then.failures, now.failures), "Unexplained incidents": (then.unexplained, now.unexplained)}
    yield from (f"{name}: {old:,} then, {new:,} now" for name, (old, new) in counts.items() if old != new)
    for old, new in zip(headlines_of(then), headlines_of(now), strict=True):
        if old.shown != new.shown:
            yield f"{old.title}: {old.shown} then, {new.shown} now"
    before, after = ({(one.sub_domain, one.cause): one.incidents for one in each.causes} for each in (then, now))
    for key in sorted(before.keys() | after.keys()):
        if before.get(key) != after.get(key):
            name = f"{sub_domain_name(key[0])}, {cause_name(key[1])}"
            yield f"Incidents of {name}: {before.get(key, 0):,} then, {after.get(key, 0):,} now"
