"""The headline tiles of pages and reports: each figure with its links, its change and its target."""

from collections.abc import Collection, Sequence
from datetime import timedelta, tzinfo
from typing import NamedTuple

from reliability.figures.scope import FiguresScope
from reliability.figures.types import Comparison, Headlines, Targets
from webapp.figures.headlines import HeadlineText, headlines_of
from webapp.figures.numbers import percent, period_name
from webapp.figures.parameters import FigureLinks
from webapp.figures.tables import Cell

CLOCK_CHANGE = timedelta(hours=1)
NOISE = (
    "A change is called better or worse, and coloured, only if a statistical test finds it larger than chance "
    "explains, with 95% confidence."
)


class Remark(NamedTuple):
    text: str = ""
    tone: str = ""


class HeadlineTile(NamedTuple):
    headline: HeadlineText
    link: str  # empty when the figure has no rows
    change: Remark
    target: Remark
    details: list[Cell]

    @property
    def remarks(self) -> list[Remark]:
        return [remark for remark in (self.change, self.target) if remark.text]


def tiles_of(
    now: Headlines, comparison: Comparison | None, targets: Targets, links: FigureLinks, scope: FiguresScope
) -> list[HeadlineTile]:
    earlier = {one.key: one for one in headlines_of(comparison.before)} if comparison else {}
    return [
        HeadlineTile(
            one,
            links.rows(one.rows) if one.rows else "",
            change_of(one, earlier.get(one.key), comparison.beyond_noise if comparison else ()),
            target_remark(one, targets),
            [Cell(detail.text, links.rows(detail.rows) if detail.rows else "") for detail in one.details],
        )
        for one in headlines_of(now, scope)
    ]


def comparison_note(tiles: Sequence[HeadlineTile], now: Headlines, comparison: Comparison | None, zone: tzinfo) -> str:
    if comparison is None or not any(tile.change.text and not tile.headline.incomplete for tile in tiles):
        return ""
    before = comparison.before
    is_part = before.end - before.start < now.end - now.start - CLOCK_CHANGE
    scope = (
        "This period is not over, so it is compared with the same part of"
        if is_part
        else "This period is compared with"
    )
    return f"{scope} the one before: {period_name(before.start, before.end, zone)}. {NOISE}"


def change_of(now: HeadlineText, before: HeadlineText | None, beyond_noise: Collection[str]) -> Remark:
    if now.incomplete:
        return Remark("Incomplete data", "warn")
    if before is None or now.value is None or before.value is None or before.incomplete:
        return Remark()
    if now.shown == before.shown:
        return Remark("No change")
    rose = now.value > before.value
    relative = abs(now.value / before.value - 1) if before.value and not now.shown.endswith("%") else 0
    change = f"{'up' if rose else 'down'}{f' {percent(relative, 0)}' if relative >= 0.01 else ''} from {before.shown}"
    if now.key not in beyond_noise:
        return Remark(f"{change[0].upper()}{change[1:]}, which may be due to chance")
    return (
        Remark(f"Better: {change}", "good") if rose == now.kind.higher_is_better else Remark(f"Worse: {change}", "bad")
    )


def target_remark(headline: HeadlineText, targets: Targets) -> Remark:
    if (target := targets.value_of(headline.key)) is None:
        return Remark()
    wanted = headline.kind.target_text(target)
    if headline.value is None or headline.incomplete:
        return Remark(f"The target is {wanted}")
    is_met = headline.value >= target if headline.kind.higher_is_better else headline.value <= target
    return Remark(f"✓ Meets the target of {wanted}") if is_met else Remark(f"✗ Misses the target of {wanted}", "warn")
