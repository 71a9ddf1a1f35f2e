"""Charts that break one window's figures down by cause, by job size and by review result."""

from collections.abc import Sequence
from itertools import accumulate

from more_itertools import map_reduce

from reliability.figures.types import Cause, Cost, JobGroup, ReviewAgreement, SizeClass
from reliability.metrics.intervals import share
from webapp.charts.chart import Chart, ChartRow, ChartTable, Plotly, bar_marker, colour, error_bars, hover, label
from webapp.charts.trends import SMALL_LEGEND
from webapp.figures.numbers import bounds, counted, format_hours, gpu_hours, number, percent, price_of, size_name
from webapp.figures.parameters import FigureLinks
from webapp.pages.labels import cause_name, sub_domain_name

MAX_BARS = 10
BAR_HEIGHT = 24
OUTSIDE_LABELS = {"textposition": "outside", "cliponaxis": False}


def pareto(causes: Sequence[Cause], links: FigureLinks, cost: Cost | None, *, by_loss: bool) -> Chart | None:
    def measure(cause: Cause) -> float:
        return cause.gpu_hours_lost if by_loss else cause.incidents

    ranked = sorted(filter(measure, causes), key=measure, reverse=True)
    if not ranked:
        return None
    total = sum(map(measure, ranked))
    shares = [percent(so_far / total, 0) for so_far in accumulate(map(measure, ranked))]
    prices = [price_of(cause.gpu_hours_lost, cost) for cause in ranked]
    names = [cause_name(cause.cause) for cause in ranked]
    addresses = [links.incidents(sub_domain=cause.sub_domain, cause=cause.cause) for cause in ranked]
    texts, hovers, rows = [], [], []
    for cause, name, so_far, price, address in zip(ranked, names, shares, prices, addresses, strict=True):
        texts.append(f"{(by_loss and price) or number(measure(cause))} · {so_far}")
        lost = f"{gpu_hours(cause.gpu_hours_lost)} lost"
        hovers.append(hover(name, counted(cause.incidents, "incident"), lost, price))
        cells = [name, sub_domain_name(cause.sub_domain), cause.incidents, number(cause.gpu_hours_lost), so_far]
        rows.append(ChartRow([*cells, price] if cost else cells, address))
    traces = [
        {
            **_bars(sub_domain_name(sub_domain), ranks, [measure(ranked[rank]) for rank in ranks]),
            **OUTSIDE_LABELS,
            "marker": bar_marker(sub_domain),
            "text": [texts[rank] for rank in ranks],
            "hovertext": [hovers[rank] for rank in ranks],
            "links": [addresses[rank] for rank in ranks],
        }
        for sub_domain, ranks in map_reduce(range(len(ranked))[:MAX_BARS], lambda rank: ranked[rank].sub_domain).items()
    ]
    columns = ["Cause", "Sub-domain", "Incidents", "GPU-hours lost", "Cumulative", *(["Cost"] if cost else ())]
    table = ChartTable(columns, rows)
    description = f"Causes by {'GPU-hours lost' if by_loss else 'number of incidents'}"
    return _ranked(description, traces, table, names[:MAX_BARS], measure(ranked[0]) * 1.45)


def agreement(reviews: Sequence[ReviewAgreement], links: FigureLinks) -> Chart | None:
    if not reviews:
        return None
    names = [sub_domain_name(review.sub_domain) for review in reviews]
    addresses = [links.incidents(reviewed_as=review.sub_domain, sub_domain="") for review in reviews]
    rates = [percent(share(review.confirmed, review.confirmed + review.corrected), 0) for review in reviews]
    texts = [
        hover(
            f"The engine said: {name}", f"{review.confirmed:,} confirmed, {review.corrected:,} corrected: {rate} agreed"
        )
        for name, review, rate in zip(names, reviews, rates, strict=True)
    ]
    positions, shared = list(range(len(reviews))), {"hovertext": texts, "links": addresses}
    confirmed = _bars("Confirmed", positions, [review.confirmed for review in reviews])
    corrected = _bars("Corrected", positions, [review.corrected for review in reviews])
    labels = {"text": [f"{rate} agreed" for rate in rates], **OUTSIDE_LABELS}
    traces = [
        {**confirmed, **shared, "marker": {"color": colour("good", 0.75)}},
        {**corrected, **shared, **labels, "marker": {"color": colour("text", 0.8)}},
    ]
    rows = [
        ChartRow([name, review.confirmed, review.corrected, rate], address)
        for name, review, rate, address in zip(names, reviews, rates, addresses, strict=True)
    ]
    table = ChartTable(["The engine said", "Confirmed", "Corrected", "Agreed"], rows)
    longest = max(review.confirmed + review.corrected for review in reviews)
    return _ranked("Reviewed incidents, by what the engine said", traces, table, names, longest * 1.45)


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
        "name": "Projected",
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
        _size_points("Observed", failed, links, "accent", "circle") | {"error_y": interval},
        _size_points("No failure: at least", never_failed, links, "good", "triangle-up"),
        line,
    ]
    rows = [
        ChartRow(
            [size_name(size.most_gpus), size.interruptions, *map(format_hours, _hours_of(size))],
            links.overlapping(size=size.most_gpus, failures="true"),
        )
        for size in sizes
    ]
    ticks = [8 * 4**power for power in range(10)]
    layout = {
        "xaxis": {"type": "log", "tickvals": ticks, "tickformat": ",", "title": {"text": "GPUs in the job"}},
        "yaxis": {"type": "log", "dtick": 1, "ticksuffix": " h", "tickformat": ",~r"},
        "showlegend": True,
    }
    table = ChartTable(["Size", "Interruptions", "Run time", "Time to failure", "Projected"], rows)
    drawn = [trace for trace in traces if trace["x"]]
    return Chart("A job's time to failure, by its size", drawn, table, layout, narrow=SMALL_LEGEND)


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
                f"{counted(size.interruptions, 'interruption')} in {format_hours(size.runtime_hours)}",
                f"95%: {bounds(size.hours_to_failure_interval)} h to failure",
                f"Projected: {format_hours(size.projected_hours_to_failure)}",
            )
            for size in sizes
        ],
        "links": [links.overlapping(size=size.most_gpus, failures="true") for size in sizes],
    }


def group_name(group: JobGroup, by: str) -> str:
    return size_name(int(group.name)) if by == "size" else group.name or f"No {by}"


def _bars(name: str, positions: list[int], values: Sequence[float]) -> Plotly:
    return {"type": "bar", "orientation": "h", "name": name, "y": positions, "x": values, "width": 0.66}


def _ranked(
    description: str, traces: Sequence[Plotly], table: ChartTable, names: Sequence[str], widest: float
) -> Chart:
    """Bars are placed by number, since two sub-domains may have a cause of the same name."""
    axis = {"tickvals": list(range(len(names))), "range": [len(names) - 0.5, -0.5], "showgrid": False}
    layout = {
        "xaxis": {"visible": False, "range": [0, widest]},
        "yaxis": axis | {"ticktext": [label(name, 32) for name in names]},
        "barmode": "stack",
        "showlegend": True,
    }
    narrow = {"yaxis": {"ticktext": [label(name, 18) for name in names]}, "xaxis": {"range": [0, widest * 1.4]}}
    return Chart(description, traces, table, layout, 60 + BAR_HEIGHT * len(names), narrow | SMALL_LEGEND)
