"""The figures as tables of text, which every format of a report lays out in its own way."""

from collections.abc import Iterator
from typing import NamedTuple
from zoneinfo import ZoneInfo

from attribution.masking import sanitize
from reliability.figures.types import Figures
from webapp.figures.headlines import BUCKET_NAMES, headlines_of
from webapp.figures.numbers import bounds, counted, duration, money, number, period_name, size_name

MOST_CAUSES = 10


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]
    words: tuple[int, ...] = (0,)  # the columns that hold words; the others hold numbers


def title_of(figures: Figures) -> str:
    period = period_name(figures.start, figures.end, ZoneInfo(figures.timezone))
    return f"Reliability of {figures.cluster}, {period} ({figures.timezone})"


def plain(name: str) -> str:
    return sanitize(name).replace("_", " ")


def tables_of(figures: Figures) -> list[Table]:
    return [table for table in _tables(figures) if table.rows]


def _tables(figures: Figures) -> Iterator[Table]:
    rows = []
    for one in headlines_of(figures):
        details = [*one.details, *([counted(figures.episodes, "episode")] if one.key == "mtbf" and one.value else ())]
        value = f"{one.shown} {one.unit}".strip() + (" (incomplete)" if one.incomplete else "")
        rows.append([one.title, value, "; ".join(detail[0].lower() + detail[1:] for detail in details)])
    yield Table("Headlines", ["Figure", "Value", "Detail"], rows, (0, 1, 2))
    hours = figures.goodput.gpu_hours if figures.goodput.ratio is not None else {}
    yield Table(
        "Where the GPU-hours went", ["Bucket", "GPU-hours"], [[BUCKET_NAMES[b], number(h)] for b, h in hours.items()]
    )
    cost = figures.cost
    rows = [
        [plain(one.cause), plain(one.sub_domain), f"{one.incidents:,}", number(one.gpu_hours_lost)]
        + ([money(one.gpu_hours_lost * cost.gpu_hour_price, cost.currency)] if cost else [])
        for one in figures.causes[:MOST_CAUSES]
    ]
    columns = ["Cause", "Sub-domain", "Incidents", "GPU-hours lost", *(["Cost"] if cost else ())]
    yield Table("Costliest causes", columns, rows, (0, 1))
    rows = [
        [
            size_name(one.most_gpus),
            f"{one.interruptions:,}",
            duration(one.hours_to_failure),
            f"{bounds(one.hours_to_failure_interval)} h",
            duration(one.projected_hours_to_failure),
        ]
        for one in figures.by_size
    ]
    yield Table("Time to failure by job size", ["Size", "Interruptions", "Observed", "95%", "Projected"], rows)
    rows = [[plain(one.sub_domain), f"{one.confirmed:,}", f"{one.corrected:,}"] for one in figures.agreement]
    yield Table("Reviews of the engine", ["The engine said", "Confirmed", "Corrected"], rows)
