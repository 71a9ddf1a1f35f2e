"""How long after its peers each rank arrives at a collective."""

from collections.abc import Sequence

from attribution.ranks.picture import Lateness
from webapp.charts.figure import Chart, Plotly, Row, Table
from webapp.charts.marks import colour, hover, label

MOST_TICKS, MOST_NAMED = 16, 4


def lateness_chart(bars: Sequence[Lateness], tone: str) -> Chart | None:
    if not bars:
        return None
    unit, scale = ("s", 1) if max(bar.seconds for bar in bars) >= 1 else ("ms", 1000)
    late = {place: f"{bar.seconds * scale:.3g} {unit}" for place, bar in enumerate(bars)}
    slowest = sorted((place for place in late if bars[place].slow), key=lambda place: -bars[place].seconds)

    def trace(name: str, slow: bool, marker: Plotly) -> Plotly:
        own = [(place, bar) for place, bar in enumerate(bars) if bar.slow == slow]
        return {
            "type": "bar",
            "name": name,
            "x": [place for place, _ in own],
            "y": [bar.seconds * scale for _, bar in own],
            "width": 0.8 if len(bars) > 8 else 0.4,
            "marker": marker,
            "hovertext": [hover(f"Rank {bar.rank}: {late[place]} late", bar.node, _among(bar)) for place, bar in own],
        }

    def ticks(most: int) -> Plotly:
        places = range(0, len(bars), -(-len(bars) // most))
        return {"tickvals": list(places), "ticktext": [label(bars[place].ranks.partition("-")[0]) for place in places]}

    names = [
        {"x": place, "y": bars[place].seconds * scale, "text": f"<b>{bars[place].rank}</b>", "yanchor": "bottom"}
        for place in (slowest if len(slowest) <= MOST_NAMED else slowest[:1])
    ]
    folded = any(map(_among, bars))
    return Chart(
        "How late each rank arrives at collectives",
        [trace("In step", False, {"color": colour("muted", 0.45)}), trace("Slow", True, {"color": colour(tone)})],
        Table(
            ["Rank", "Late by", "Slow", "Node", *(["Stands for"] if folded else [])],
            [
                Row([bar.rank, late[place], "Yes" * bar.slow, bar.node or "", *([bar.ranks] if folded else [])])
                for place, bar in sorted(enumerate(bars), key=lambda pair: -pair[1].seconds)
            ],
        ),
        layout={
            "barmode": "overlay",
            "hovermode": "x",
            "showlegend": bool(slowest),
            "xaxis": {
                **ticks(MOST_TICKS),
                "title": {"text": "Rank (a bar is the latest of its ranks)" if folded else "Rank"},
            },
            "yaxis": {"ticksuffix": f" {unit}", "nticks": 5, "rangemode": "tozero"},
            "annotations": [{**name, "showarrow": False, "font": {"color": colour("text")}} for name in names],
        },
        narrow={"xaxis": ticks(MOST_TICKS // 4)},
        height=220,
    )


def _among(bar: Lateness) -> str:
    return "" if bar.ranks == str(bar.rank) else f"The latest of ranks {bar.ranks}"
