"""The reliability figures of one window, taken apart: by cause, by job size, by owner, and by review."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from reliability.figures.types import Cause, Cost, JobGroup, ReviewAgreement, SizeClass
from reliability.metrics.intervals import share
from webapp.charts.chart import Chart, ChartRow, ChartTable, Plotly, bar_marker, colour, hover, label
from webapp.charts.trends import SMALL_LEGEND
from webapp.figures.numbers import bounds, counted, format_hours, gpu_hours, money, number, percent, size_name
from webapp.figures.parameters import FigureLinks
from webapp.pages.labels import cause_name, sub_domain_name

MAX_BARS = 10
BAR_HEIGHT = 24


def pareto(causes: Sequence[Cause], links: FigureLinks, cost: Cost | None, *, by_loss: bool) -> Chart | None:
    def measure(cause: Cause) -> float:
        return cause.gpu_hours_lost if by_loss else cause.incidents

    ranked = sorted(filter(measure, causes), key=measure, reverse=True)
    if not ranked:
        return None
    total = sum(map(measure, ranked))
    shares = [percent(so_far / total, 0) for so_far in accumulate(map(measure, ranked))]
    prices = [money(one.gpu_hours_lost * cost.gpu_hour_price, cost.currency) if cost else "" for one in ranked]
    names = [cause_name(one.cause) or "no cause given" for one in ranked]
    addresses = [links.incidents(sub_domain=one.sub_domain, cause=one.cause) for one in ranked]
    traces = []
    for sub_domain in dict.fromkeys(one.sub_domain for one in ranked[:MAX_BARS]):
        own = [(at, one) for at, one in enumerate(ranked[:MAX_BARS]) if one.sub_domain == sub_domain]
        trace = _bars(sub_domain_name(sub_domain), [at for at, _ in own], [measure(one) for _, one in own]) | {
            "marker": bar_marker(sub_domain),
            "text": [f"{(by_loss and prices[at]) or number(measure(one))} · {shares[at]}" for at, one in own],
            "textposition": "outside",
            "cliponaxis": False,
            "hovertext": [
                hover(
                    names[at], counted(one.incidents, "incident"), f"{gpu_hours(one.gpu_hours_lost)} lost", prices[at]
                )
                for at, one in own
            ],
            "links": [addresses[at] for at, _ in own],
        }
        traces.append(trace)
    rows = [
        ChartRow(
            [name, sub_domain_name(one.sub_domain), one.incidents, number(one.gpu_hours_lost), so_far, price], address
        )
        for one, name, so_far, price, address in zip(ranked, names, shares, prices, addresses, strict=True)
    ]
    columns = ["Cause", "Sub-domain", "Incidents", "GPU-hours lost", "Cumulative", *(["Cost"] if cost else ())]
    table = ChartTable(columns, [ChartRow(row.cells[: len(columns)], row.link) for row in rows])
    description = f"Causes by {'GPU-hours lost' if by_loss else 'number of incidents'}"
    return _ranked(description, traces, table, names[:MAX_BARS], measure(ranked[0]) * 1.45)


def agreement(reviews: Sequence[ReviewAgreement], links: FigureLinks) -> Chart | None:
    if not reviews:
        return None
    names = [sub_domain_name(one.sub_domain) for one in reviews]
    addresses = [links.incidents(reviewed_as=one.sub_domain, sub_domain="") for one in reviews]
    rates = [percent(share(one.confirmed, one.confirmed + one.corrected), 0) for one in reviews]
    texts = [
        hover(f"The engine said: {name}", f"{one.confirmed:,} confirmed, {one.corrected:,} corrected: {rate} agreed")
        for name, one, rate in zip(names, reviews, rates, strict=True)
    ]
    kinds: list[tuple[str, Callable[[ReviewAgreement], int], Plotly]] = [
        ("Confirmed", lambda one: one.confirmed, {"color": colour("good", 0.75)}),
        ("Corrected", lambda one: one.corrected, {"color": colour("text", 0.8)}),
    ]
    traces = [
        _bars(name, list(range(len(reviews))), [count(one) for one in reviews])
        | {"marker": marker, "hovertext": texts, "links": addresses}
        for name, count, marker in kinds
    ]
    traces[-1] |= {"text": [f"{rate} agreed" for rate in rates], "textposition": "outside", "cliponaxis": False}
    rows = [
        ChartRow([name, one.confirmed, one.corrected, rate], address)
        for name, one, rate, address in zip(names, reviews, rates, addresses, strict=True)
    ]
    table = ChartTable(["The engine said", "Confirmed", "Corrected", "Agreed"], rows)
    most = max(one.confirmed + one.corrected for one in reviews)
    return _ranked("Reviewed incidents, by what the engine said", traces, table, names, most * 1.45)


def failure_by_size(sizes: Sequence[SizeClass], links: FigureLinks) -> Chart | None:
    projected = [one for one in sizes if one.projected_hours_to_failure]
    if not projected:
        return None
    # The projection is a straight line here, and goes on past the largest job that has run.
    rate = projected[0].mean_gpus * (projected[0].projected_hours_to_failure or 0)
    gpus = [projected[0].mean_gpus, *(projected[-1].most_gpus * times for times in (1, 4, 16))]
    line = {
        "type": "scatter",
        "mode": "lines",
        "name": "Projected",
        "x": gpus,
        "y": [rate / one for one in gpus],
        "line": {"color": colour("muted"), "dash": "dash", "width": 1.5},
        "hovertext": [
            hover(f"{number(one)} GPUs", f"Projected: a failure every {format_hours(rate / one)}") for one in gpus
        ],
    }
    seen, spared = ([one for one in projected if bool(one.interruptions) is struck] for struck in (True, False))
    ranges = [(one.hours_to_failure or 0, *(one.hours_to_failure_interval or (0, 0))) for one in seen]
    above, below = [(high or 0) - value for value, _, high in ranges], [value - low for value, low, _ in ranges]
    interval = {"array": above, "arrayminus": below, "color": colour("accent", 0.35), "thickness": 2, "width": 0}
    traces = [
        _size_points("Observed", seen, links, "accent", "circle") | {"error_y": interval},
        _size_points("No failure: at least", spared, links, "good", "triangle-up"),
        line,
    ]
    rows = [
        ChartRow(
            [size_name(one.most_gpus), one.interruptions, *map(format_hours, _hours_of(one))],
            links.overlapping(size=one.most_gpus, failures="true"),
        )
        for one in sizes
    ]
    ticks = [8 * 4**power for power in range(10)]
    layout = {
        "xaxis": {"type": "log", "tickvals": ticks, "tickformat": ",", "title": {"text": "GPUs in the job"}},
        "yaxis": {"type": "log", "dtick": 1, "ticksuffix": " h", "tickformat": ",~r"},
        "showlegend": True,
    }
    table = ChartTable(["Size", "Interruptions", "Run time", "Time to failure", "Projected"], rows)
    return Chart(
        "A job's time to failure, by its size", [one for one in traces if one["x"]], table, layout, narrow=SMALL_LEGEND
    )


def _hours_of(size: SizeClass) -> tuple[float | None, ...]:
    return size.runtime_hours, size.hours_to_failure, size.projected_hours_to_failure


def _size_points(name: str, sizes: Sequence[SizeClass], links: FigureLinks, token: str, symbol: str) -> Plotly:
    return {
        "type": "scatter",
        "mode": "markers",
        "name": name,
        "x": [one.mean_gpus for one in sizes],
        "y": [one.hours_to_failure or (one.hours_to_failure_interval or [None])[0] for one in sizes],
        "marker": {"color": colour(token), "size": 9, "symbol": symbol},
        "hovertext": [
            hover(
                size_name(one.most_gpus),
                f"{counted(one.interruptions, 'interruption')} in {format_hours(one.runtime_hours)}",
                f"95%: {bounds(one.hours_to_failure_interval)} h to failure",
                f"Projected: {format_hours(one.projected_hours_to_failure)}",
            )
            for one in sizes
        ],
        "links": [links.overlapping(size=one.most_gpus, failures="true") for one in sizes],
    }


def group_name(group: JobGroup, by: str) -> str:
    return size_name(int(group.name)) if by == "size" else group.name or f"No {by}"


def _bars(name: str, places: list[int], values: Sequence[float]) -> Plotly:
    return {"type": "bar", "orientation": "h", "name": name, "y": places, "x": values, "width": 0.66}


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
