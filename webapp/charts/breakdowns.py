"""Charts that break one window's figures down by cause, by job size and by review result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from more_itertools import map_reduce

from attribution.enums import SubDomain
from reliability.figures.types import Cause, CauseLoss, Cost, ReviewAgreement, SizeClass
from reliability.metrics.intervals import share
from webapp.charts.chart import Chart, ChartRow, ChartTable, Plotly, bar_marker, colour, error_bars, hover, label
from webapp.figures.numbers import bounds, counted, format_hours, number, percent, price_of, size_name
from webapp.figures.parameters import FigureLinks, RowsBehind
from webapp.pages.labels import cause_name, sub_domain_name

MAX_BARS = 10
BAR_HEIGHT = 24
OUTSIDE_LABELS = {"textposition": "outside", "cliponaxis": False}


class CauseBar(NamedTuple):
    sub_domain: str
    cause: str
    amount: float
    text: str  # beside the bar
    cells: dict[str, str]  # for the table and the hover, by their titles


def losses_by_cause(causes: Sequence[CauseLoss], links: FigureLinks, cost: Cost | None) -> Chart | None:
    total = sum(cause.gpu_hours for cause in causes)
    bars = [
        CauseBar(
            cause.sub_domain,
            cause.cause,
            cause.gpu_hours,
            f"{number(cause.gpu_hours)} ({percent(cause.gpu_hours / total, 0)})",
            {
                "GPU-hours lost": number(cause.gpu_hours),
                "Share of all losses": percent(cause.gpu_hours / total, 0),
                "Job attempts": f"{cause.attempts:,}",
                **({"Worth": price_of(cause.gpu_hours, cost)} if cost else {}),
            },
        )
        for cause in causes
    ]
    axis = "GPU-hours lost (share)"
    return _by_cause("GPU-hours lost by jobs, by cause", axis, bars, links, RowsBehind("losses", "gpu_hours"))


def incidents_by_cause(
    causes: Sequence[Cause], links: FigureLinks, cost: Cost | None, *, by_cost: bool
) -> Chart | None:
    bars = [
        CauseBar(
            cause.sub_domain,
            cause.cause,
            amount,
            number(amount),
            {
                "Incidents": f"{cause.incidents:,}",
                "GPU-hours lost": number(cause.gpu_hours_lost),
                **({"Worth": price_of(cause.gpu_hours_lost, cost)} if cost else {}),
            },
        )
        for cause in causes
        if (amount := cause.gpu_hours_lost if by_cost else cause.incidents)
    ]
    axis, total = ("GPU-hours lost", "gpu_hours_lost") if by_cost else ("Incidents", "count")
    return _by_cause(f"{axis}, by the incidents' cause", axis, bars, links, RowsBehind("incidents", total))


def agreement(reviews: Sequence[ReviewAgreement], links: FigureLinks) -> Chart | None:
    if not reviews:
        return None
    names = [sub_domain_name(review.sub_domain) for review in reviews]
    narrowed = [links.narrowed(sub_domain=review.sub_domain) for review in reviews]
    rates = [percent(share(review.confirmed, review.confirmed + review.corrected), 0) for review in reviews]
    texts = [
        hover(f"Diagnosed as: {name}", f"{review.confirmed:,} confirmed and {review.corrected:,} overridden")
        for name, review in zip(names, reviews, strict=True)
    ]
    confirmed, corrected = (
        {
            **_bars(f"{label} by a reviewer", list(range(len(reviews))), [getattr(one, kind) for one in reviews]),
            "marker": {"color": shade},
            "hovertext": texts,
            "links": [
                own.rows(RowsBehind("reviews", "count", kind)) if getattr(review, kind) else None
                for review, own in zip(reviews, narrowed, strict=True)
            ],
        }
        for kind, label, shade in (
            ("confirmed", "Confirmed", colour("good", 0.75)),
            ("corrected", "Overridden", colour("text", 0.8)),
        )
    )
    traces = [confirmed, corrected | {"text": [f"{rate} confirmed" for rate in rates], **OUTSIDE_LABELS}]
    rows = [
        ChartRow([name, review.confirmed, review.corrected, rate], own.rows(RowsBehind("reviews", "confirmed")))
        for name, review, rate, own in zip(names, reviews, rates, narrowed, strict=True)
    ]
    table = ChartTable(["Diagnosed as", "Confirmed", "Overridden", "Share confirmed"], rows)
    longest = max(review.confirmed + review.corrected for review in reviews)
    return _ranked("Reviewed incidents, by their diagnosis", "Reviewed incidents", traces, table, names, longest)


def failure_by_size(sizes: Sequence[SizeClass], links: FigureLinks) -> Chart | None:
    projected = [size for size in sizes if size.projected_hours_to_failure]
    if not projected:
        return None
    # On log axes the projection is a straight line. It continues past the largest job that has run.
    rate = projected[0].mean_gpus * (projected[0].projected_hours_to_failure or 0)
    gpus = [projected[0].mean_gpus, *(projected[-1].most_gpus * times for times in (1, 4, 16))]
    line = {
        "type": "scatter",
        "mode": "lines",
        "name": "Projected from all jobs' failure rate",
        "x": gpus,
        "y": [rate / count for count in gpus],
        "line": {"color": colour("muted"), "dash": "dash", "width": 1.5},
        "hovertext": [hover(f"{number(n)} GPUs", f"Projected: a failure every {format_hours(rate / n)}") for n in gpus],
    }
    failed, never_failed = (
        [size for size in projected if bool(size.interruptions) is has_failed] for has_failed in (True, False)
    )
    interval = error_bars((size.hours_to_failure, size.hours_to_failure_interval) for size in failed)
    traces = [
        _size_points("Observed, with its 95% confidence interval", failed, links, "accent", "circle")
        | {"error_y": interval},
        _size_points("No failure, so at least this", never_failed, links, "good", "triangle-up"),
        line,
    ]
    rows = [
        ChartRow(
            [size_name(size.most_gpus), size.interruptions, *map(format_hours, _hours_of(size))],
            _interruptions_link(size, links),
        )
        for size in sizes
    ]
    ticks = [8 * 4**power for power in range(10)]
    layout = {
        "xaxis": {"type": "log", "tickvals": ticks, "tickformat": ",", "title": {"text": "GPUs in the job"}},
        "yaxis": {"type": "log", "dtick": 1, "tickformat": ",~r", "title": {"text": "Hours to failure"}},
    }
    table = ChartTable(["Job size", "Interruptions", "Run time", "Time to failure", "Projected time to failure"], rows)
    drawn = [trace for trace in traces if trace["x"]]
    return Chart("A job's time to failure, by its size", drawn, table, layout)


def _hours_of(size: SizeClass) -> tuple[float | None, ...]:
    return size.runtime_hours, size.hours_to_failure, size.projected_hours_to_failure


def _size_points(name: str, sizes: Sequence[SizeClass], links: FigureLinks, token: str, symbol: str) -> Plotly:
    return {
        "type": "scatter",
        "mode": "markers",
        "name": name,
        "x": [size.mean_gpus for size in sizes],
        "y": [size.hours_to_failure or (size.hours_to_failure_interval or [None])[0] for size in sizes],
        "marker": {"color": colour(token), "size": 9, "symbol": symbol},
        "hovertext": [
            hover(
                size_name(size.most_gpus),
                f"{counted(size.interruptions, 'interruption')} in {format_hours(size.runtime_hours)} of run time",
                f"95% confidence interval: {bounds(size.hours_to_failure_interval)} h",
                f"Projected time to failure: {format_hours(size.projected_hours_to_failure)}",
            )
            for size in sizes
        ],
        "links": [_interruptions_link(size, links) for size in sizes],
    }


def _interruptions_link(size: SizeClass, links: FigureLinks) -> str | None:
    rows = RowsBehind("interruptions", "hours_to_failure", "infrastructure")
    return links.narrowed(size=size.most_gpus).rows(rows) if size.interruptions else None


def _by_cause(
    description: str, axis: str, bars: Sequence[CauseBar], links: FigureLinks, rows: RowsBehind
) -> Chart | None:
    """The table has every cause. The chart has the largest, and always the time limits and preemptions."""
    if not (bars := sorted(bars, key=lambda bar: -bar.amount)):
        return None
    names = [cause_name(bar.cause) for bar in bars]
    addresses = [links.only(sub_domain=bar.sub_domain, cause=bar.cause).rows(rows) for bar in bars]
    drawn = [rank for rank, bar in enumerate(bars) if rank < MAX_BARS or bar.sub_domain == SubDomain.SCHEDULER]
    traces = [
        {
            **_bars(sub_domain_name(sub_domain), list(map(drawn.index, ranks)), [bars[rank].amount for rank in ranks]),
            **OUTSIDE_LABELS,
            "marker": bar_marker(sub_domain),
            "text": [bars[rank].text for rank in ranks],
            "hovertext": [hover(names[rank], *map(": ".join, bars[rank].cells.items())) for rank in ranks],
            "links": [addresses[rank] for rank in ranks],
        }
        for sub_domain, ranks in map_reduce(drawn, lambda rank: bars[rank].sub_domain).items()
    ]
    table = ChartTable(
        ["Cause", "Sub-domain", *bars[0].cells],
        [
            ChartRow([name, sub_domain_name(bar.sub_domain), *bar.cells.values()], address)
            for name, bar, address in zip(names, bars, addresses, strict=True)
        ],
    )
    chart = _ranked(description, axis, traces, table, [names[rank] for rank in drawn], bars[0].amount)
    left_out = len(bars) - len(drawn)
    return replace(chart, note=f"The table also has {counted(left_out, 'smaller cause')}." if left_out else "")


def _bars(name: str, positions: list[int], values: Sequence[float]) -> Plotly:
    return {"type": "bar", "orientation": "h", "name": name, "y": positions, "x": values, "width": 0.66}


def _ranked(
    description: str, axis: str, traces: Sequence[Plotly], table: ChartTable, names: Sequence[str], longest: float
) -> Chart:
    """Bars are placed by number, since two sub-domains may have a cause of the same name."""
    rows = {"tickvals": list(range(len(names))), "range": [len(names) - 0.5, -0.5], "showgrid": False}
    layout = {
        "xaxis": {"showticklabels": False, "showline": False, "range": [0, longest * 1.45], "title": {"text": axis}},
        "yaxis": rows | {"ticktext": [label(name, 36) for name in names]},
        "barmode": "stack",
    }
    narrow = {"yaxis": {"ticktext": [label(name, 22) for name in names]}, "xaxis": {"range": [0, longest * 2]}}
    return Chart(description, traces, table, layout, 76 + BAR_HEIGHT * len(names), narrow)
