"""Traces in, findings out. It knows nothing of events or of the attempt."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from attribution.ranks import sentences
from attribution.ranks.drawing import draw_hang, draw_lateness
from attribution.ranks.hang import Hang, find_hang
from attribution.ranks.layout import Layout
from attribution.ranks.picture import RankPicture, Trouble
from attribution.ranks.roster import Report, Whereabouts, call_roll
from attribution.ranks.slowdown import Slowdown, find_slowdown


class Comparison(NamedTuple):
    """What one source shows."""

    source: str
    layout: Layout
    hang: Hang | None
    slowdown: Slowdown | None
    lateness: dict[int, float]


def compare(reports: Sequence[Report], places: Whereabouts, complainers: Collection[int] = ()) -> list[Comparison]:
    """One for each source. `complainers` are the ranks that are known to have timed out or lost a peer."""
    by_source: dict[tuple[str, str], list[Report]] = defaultdict(list)
    for report in reports:
        by_source[report.trace.source, report.trace.backend].append(report)
    layouts = {key: Layout(call_roll(own, places), places) for key, own in sorted(by_source.items())}
    return [
        Comparison(source, layout, find_hang(layout, complainers), *find_slowdown(layout))
        for (source, _), layout in layouts.items()
    ]


def clearest_hang(comparisons: Sequence[Comparison]) -> Comparison | None:
    def doubt(one: Comparison) -> tuple[bool, ...]:
        hang = one.hang
        assert hang
        return hang.group_only, hang.trouble is Trouble.NO_DUMP, not hang.firm, hang.trouble is Trouble.NOT_ENTERED

    return min((one for one in comparisons if one.hang), key=doubt, default=None)


def clearest_slowdown(comparisons: Sequence[Comparison]) -> Comparison:
    """Failing one, the source with the most to say about lateness."""

    def doubt(one: Comparison) -> tuple[bool, bool, int]:
        return one.slowdown is None, bool(one.slowdown and one.slowdown.group_only), -len(one.lateness)

    return min(comparisons, key=doubt)


def picture_of(comparisons: Sequence[Comparison], hung: Comparison | None, timed: Comparison) -> RankPicture:
    hang, slowdown = hung.hang if hung else None, timed.slowdown
    said = [sentences.of_hang(hang, hung.layout)] if hung and hang else []
    said += [sentences.of_slowdown(slowdown, timed.lateness, timed.layout)] if slowdown else []
    collectives, lanes = draw_hang(hang, hung.layout) if hung and hang else ((), ())
    slow = set(slowdown.ranks if slowdown and not slowdown.group_only else ())
    heard = max(one.layout.world if one.layout.outliers_only else len(one.layout.standings) for one in comparisons)
    return RankPicture(
        sources=tuple(dict.fromkeys(one.source for one in comparisons)),
        summary=". ".join(said or ["No rank stands out"]) + ".",
        world=max(heard, *(one.layout.world for one in comparisons)),
        heard=heard,
        hang=hang.trouble if hang else None,
        slowdown=slowdown.trouble if slowdown else None,
        group_only=hang.group_only if hang else bool(slowdown and slowdown.group_only),
        collectives=collectives,
        lanes=lanes,
        lateness=draw_lateness(timed.lateness, slow, timed.layout),
    )
