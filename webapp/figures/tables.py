"""The tables that split a window's figures by team, job size, rack or block. Their numbers link to their rows."""

from collections.abc import Sequence
from typing import NamedTuple

from reliability.figures.types import JobGroup, PlaceFigures
from webapp.figures.numbers import availability, format_hours, number, percent, size_name
from webapp.figures.parameters import FigureLinks, RowsBehind

GROUP_NAMES = {"size": "job size"}
MAX_ROWS = 100


class Cell(NamedTuple):
    text: str
    link: str = ""


class FigureTable(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    total: Sequence[Cell] = ()
    words: int = 1  # this many leading columns hold words, and the rest hold numbers
    note: str = ""


def group_name(name: str, by: str) -> str:
    return size_name(int(name)) if by == "size" else name or f"No {by}"


def job_groups_with_usage(groups: Sequence[JobGroup]) -> list[JobGroup]:
    """Leaves out the groups that ran only jobs without GPUs."""
    return [group for group in groups if group.goodput.allocated_gpu_hours or group.gpu_hours_lost]


def job_table(groups: Sequence[JobGroup], all_jobs: JobGroup, by: str, links: FigureLinks) -> FigureTable:
    def numbers(group: JobGroup, links: FigureLinks) -> list[Cell]:
        ratio, lost, stopped = group.goodput.ratio, group.gpu_hours_lost, group.interruptions.infrastructure
        return [
            Cell(number(group.goodput.allocated_gpu_hours)),
            Cell(percent(ratio), "" if ratio is None else links.rows(RowsBehind("goodput", "goodput"))),
            linked(number(lost), lost, links, RowsBehind("losses", "gpu_hours")),
            linked(f"{stopped:,}", stopped, links, RowsBehind("interruptions", "count", "infrastructure")),
        ]

    shown = job_groups_with_usage(groups)
    rows = [
        [Cell(group_name(group.name, by), own.page("reliability")), *numbers(group, own)]
        for group in shown[:MAX_ROWS]
        for own in [links.only(**{by: group.name})]
    ]
    columns = ["GPU-hours allocated", "Goodput", "GPU-hours lost", "Interruptions by infrastructure"]
    note = f"Only the {MAX_ROWS} with the most GPU-hours are listed. The total counts all." * (len(shown) > MAX_ROWS)
    total = [Cell("Total"), *numbers(all_jobs, links)]
    return FigureTable([GROUP_NAMES.get(by, by).capitalize(), *columns], rows, total, note=note)


def place_table(places: Sequence[PlaceFigures], by: str, links: FigureLinks) -> FigureTable:
    rows = [
        [
            Cell(group_name(place.name, by), own.page("reliability")),
            linked(f"{place.failures:,}", place.failures, own, RowsBehind("incidents", "count", "failures")),
            linked(number(mtbf), mtbf, own, RowsBehind("incidents", "mtbf_gpu_hours", "failures")),
            linked(format_hours(place.mttr_hours), place.repairs, own, RowsBehind("repairs", "mean_hours", "finished")),
            linked(availability(place.availability), down, own, RowsBehind("downtime", "availability", "fault")),
            linked(number(down), down, own, RowsBehind("downtime", "gpu_hours", "fault")),
        ]
        for place in places[:MAX_ROWS]
        for own in [links.only(**{by: place.name})]
        for mtbf, down in [(place.mtbf_gpu_hours, place.downtime_gpu_hours)]
    ]
    columns = ["Failures", "MTBF in GPU-hours", "MTTR", "Availability", "GPU-hours down with a fault"]
    note = f"Only the {MAX_ROWS} with the most failures are listed, of {len(places):,}. " * (len(places) > MAX_ROWS)
    note += f"A failure counts in each {by} where a node was at fault. One that blames no node counts in none."
    return FigureTable([by.capitalize(), *columns], rows, note=note)


def linked(text: str, amount: float | None, links: FigureLinks, rows: RowsBehind) -> Cell:
    """An amount of nothing has no rows to open."""
    return Cell(text, links.rows(rows) if amount else "")
